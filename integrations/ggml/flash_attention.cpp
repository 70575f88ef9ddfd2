#include "flash_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sinkwell/borrowed.h"
#include "sinkwell/layer.h"
#include "views.h"

namespace sinkwell::ggml {
namespace {

using Index = std::int64_t;

/// A node's inputs, with their axes from the finest. All from `mask` on may be null.
struct Operands {
  explicit Operands(const Node& node)
      : query(*node.sources[kQuery]),
        key(*node.sources[kKey]),
        value(*node.sources[kValue]),
        mask(node.sources[kMask]),
        sinks(node.sources[kSinks]),
        key_rows(node.sources[kKeyRows]),
        scale(std::bit_cast<float>(node.parameters[kScale])),
        max_bias(std::bit_cast<float>(node.parameters[kMaxBias])),
        softcap(std::abs(std::bit_cast<float>(node.parameters[kSoftcap]))) {}

  [[nodiscard]] Index queries() const { return query.shape[1]; }
  [[nodiscard]] Index heads() const { return query.shape[2]; }
  [[nodiscard]] Index sequences() const { return query.shape[3]; }
  [[nodiscard]] Index keys() const {
    return key_rows == nullptr ? key.shape[1] : key_rows->shape[0];
  }

  const Node& query;     // [head_dim, queries, heads, sequences]
  const Node& key;       // [head_dim, rows, kv_heads, sequences or fewer]
  const Node& value;     // [value_dim, rows, kv_heads, sequences or fewer]
  const Node* mask;      // [keys, queries or more, heads or 1, sequences or fewer]
  const Node* sinks;     // [heads]
  const Node* key_rows;  // [keys, sequences]: each key's row, or negative for padding
  float scale;
  float max_bias;
  float softcap;
};

/// What another ggml adds to the operation must not be ignored.
bool has_only_known_inputs(const NodeFormat& format, const Node& node) {
  for (std::size_t place = 0; place < node.parameters.size(); ++place) {
    if (node.parameters[place] != 0 && !format.known_parameters[place]) return false;
  }
  const auto others = std::span(node.sources).subspan(kKeyRows + (format.has_key_rows ? 1 : 0));
  return std::ranges::all_of(others, [](const Node* source) { return source == nullptr; });
}

bool has_readable_tensors(const Operands& in) {
  return in.query.type == Type::f32 && has_view(in.query) && has_view(in.key) &&
         has_view(in.value) &&
         std::ranges::equal(std::span(in.key.shape).subspan(1),
                            std::span(in.value.shape).subspan(1)) &&
         std::max(in.key.shape[0], in.value.shape[0]) <= kMaxHeadDim &&
         in.key.shape[2] <= kMaxKvHeads &&
         std::min({in.key.shape[0], in.value.shape[0], in.key.shape[1], in.key.shape[2],
                   in.key.shape[3], in.heads()}) > 0 &&
         in.heads() % in.key.shape[2] == 0 && in.sequences() % in.key.shape[3] == 0;
}

bool has_readable_mask(const Operands& in) {
  if (in.mask == nullptr) return in.key_rows == nullptr;
  return in.mask->type == Type::f16 && has_view(*in.mask) && in.mask->shape[0] == in.keys() &&
         in.mask->shape[1] >= in.queries() &&
         (in.mask->shape[2] == 1 || in.mask->shape[2] == in.heads());
}

bool has_usual_parameters(const Operands& in) {
  constexpr float kLargest = 1e6;
  constexpr float kLargestBias = 100;
  return std::abs(in.scale) <= kLargest && in.max_bias <= kLargestBias &&
         (in.softcap == 0 || (in.softcap >= 1 / kLargestBias && in.softcap <= kLargest));
}

/// ALiBi's slopes: a geometric series over the largest power of two of heads, and for the others,
/// the terms half way between. The mask holds the distances.
std::vector<float> slopes_of(const Operands& in) {
  if (in.max_bias <= 0 || in.mask == nullptr) return {};
  const auto series = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(in.heads())));
  std::vector<float> slopes(in.heads());
  for (Index head = 0; head < in.heads(); ++head) {
    const auto term = static_cast<float>(head % series) + (head < series ? 1.0F : 0.5F);
    slopes[head] = std::exp2(-in.max_bias * term / static_cast<float>(series));
  }
  return slopes;
}

/// [sequences, keys]. Padding, which the mask hides, gets a row that exists.
std::vector<Index> slots_of(const Operands& in) {
  if (in.key_rows == nullptr) return {};
  std::vector<Index> slots;
  slots.reserve(in.sequences() * in.keys());
  for (Index sequence = 0; sequence < in.sequences(); ++sequence) {
    const auto* first =
        static_cast<std::byte*>(in.key_rows->data) + sequence * in.key_rows->strides[1];
    const auto* rows = reinterpret_cast<const std::int32_t*>(first);
    for (const std::int32_t row : std::span(rows, in.keys())) slots.push_back(std::max(row, 0));
  }
  return slots;
}

}  // namespace

bool claims(const NodeFormat& format, const Node& node) {
  if (node.op != format.attention || !has_only_known_inputs(format, node)) return false;
  const Operands in(node);
  return has_readable_tensors(in) && has_readable_mask(in) && has_usual_parameters(in);
}

void compute(const Node& node, SharedMasks& masks, const Threads& threads) {
  const Operands in(node);
  const MaskPlans* plans = in.mask == nullptr ? nullptr : &masks.plans(node, *in.mask);
  const std::vector<float> slopes = slopes_of(in);
  const std::vector<Index> slots = slots_of(in);

  std::vector<borrowed::Entry> entries(in.sequences(),
                                       {.queries = in.queries(), .keys = in.keys()});
  for (Index sequence = 0; borrowed::Entry& entry : entries) {
    if (in.key_rows == nullptr) {
      entry.first_key = sequence / (in.sequences() / in.key.shape[3]) * in.keys();
    } else {
      entry.slots = std::span(slots).subspan(sequence * in.keys(), in.keys());
    }
    if (plans != nullptr) entry.mask_plan = &(*plans)[sequence % plans->size()];
    if (!slopes.empty()) entry.mask_scales = slopes;
    ++sequence;
  }

  borrowed::AttentionArgs args{.key_pages = view_of<const void, 4>(in.key, {3, 1, 2, 0}),
                               .value_pages = view_of<const void, 4>(in.value, {3, 1, 2, 0}),
                               .ahead = std::nullopt,
                               .scale = in.scale,
                               .threads = threads};
  if (in.softcap != 0) args.softcap = in.softcap;
  if (in.sinks != nullptr) args.sinks.emplace(static_cast<float*>(in.sinks->data), in.heads());

  // Sequences go in one call if their queries follow each other, as llama.cpp's do.
  const bool follow = in.query.strides[3] == in.queries() * in.query.strides[1];
  const Index together = follow ? in.sequences() : 1;
  for (Index first = 0; first < in.sequences(); first += together) {
    args.entries = std::span(entries).subspan(first, together);
    args.query = view_of<const void, 3>(in.query, {1, 2, 0}, first);
    args.out = view_of<void, 3>(node, {2, 1, 0}, first);
    args.query.shape[0] = args.out.shape[0] = together * in.queries();
    borrowed::attention(args);
  }
}

}  // namespace sinkwell::ggml
