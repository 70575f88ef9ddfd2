#include "sinkwell/borrowed.h"

#include <nanobind/ndarray.h>

#include <deque>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_tensor.h"
#include "selection.h"
#include "signal_poll.h"

// Entries, new tokens and parts arrive as tuples that sinkwell/_borrowed.py has put together.
namespace sinkwell::python {
namespace {

using Use = HeldTensor::Use;
constexpr const char* kPageAxes = "[pages, page_size, kv_heads, dim]";

/// What the views of one call point into.
class Holdings {
 public:
  template <class... Arguments>
  const HeldTensor& hold(const Arguments&... arguments) {
    return tensors_.emplace_back(arguments...);
  }

  std::optional<std::span<const float>> floats(const char* name, nb::handle array) {
    return array.is_none() ? std::nullopt : hold(name, array).floats_if_given();
  }

  /// Indices are copied, so that no other thread can change one between its check and its use.
  template <class Integer>
  std::optional<std::span<const Integer>> indices(nb::handle array) {
    if (array.is_none()) return std::nullopt;
    const auto given = nb::cast<nb::ndarray<const Integer, nb::ndim<1>, nb::c_contig>>(array);
    return std::get<std::deque<std::vector<Integer>>>(indices_).emplace_back(
        given.data(), given.data() + given.size());
  }

 private:
  std::deque<HeldTensor> tensors_;
  std::tuple<std::deque<std::vector<std::int32_t>>, std::deque<std::vector<std::int64_t>>> indices_;
};

/// From None, or from a stream and a function that takes bytes to the address of a workspace.
std::optional<borrowed::OnGpu> to_gpu(nb::handle pair) {
  if (pair.is_none()) return std::nullopt;
  const GpuStream stream = to_stream(pair[0]);
  const auto workspace = [pair](std::int64_t bytes) {
    const nb::gil_scoped_acquire locked;
    return to_address(pair[1](bytes));
  };
  return borrowed::OnGpu{workspace, stream.address, stream.device};
}

borrowed::Entry numbers_of_entry(nb::handle fields) {
  return {.queries = to_integer("Entry: queries", fields[0]),
          .keys = to_integer("Entry: keys", fields[1]),
          .first_query = unless_none(to_integer, "Entry: first_query", fields[2]),
          .first_key = to_integer("Entry: first_key", fields[3]),
          .query_offset = unless_none(to_integer, "Entry: query_offset", fields[6])};
}

void add_tensors(borrowed::Entry& entry, nb::handle fields, Holdings& held) {
  entry.page_table = held.indices<std::int32_t>(fields[4]);
  entry.slots = held.indices<std::int64_t>(fields[5]);
  if (const nb::object mask = fields[7]; !mask.is_none()) {
    entry.mask = held.hold("Entry: mask", mask, Use::read, "[queries, heads, keys]").view();
  }
  entry.key_scales = held.floats("Entry: key_scales", fields[8]);
  entry.value_scales = held.floats("Entry: value_scales", fields[9]);
  entry.alibi_slopes = held.floats("Entry: alibi_slopes", fields[10]);
}

std::vector<borrowed::NewTokens> to_new_tokens(const nb::list& items, Holdings& held) {
  std::vector<borrowed::NewTokens> tokens;
  for (const nb::handle fields : items) {
    tokens.push_back(
        {.key = held.hold("store: key", nb::object(fields[0])).view(),
         .value = held.hold("store: value", nb::object(fields[1])).view(),
         .slots = held.indices<std::int64_t>(fields[2]).value_or(std::span<const std::int64_t>()),
         .key_scales = held.floats("store: key_scales", fields[3]),
         .value_scales = held.floats("store: value_scales", fields[4])});
  }
  return tokens;
}

void store_borrowed(nb::handle key_pages, nb::handle value_pages, const nb::list& new_tokens,
                    nb::handle gpu) {
  Holdings held;
  const std::vector<borrowed::NewTokens> tokens = to_new_tokens(new_tokens, held);
  const borrowed::StoreArgs args{
      .key_pages = held.hold("store: key_pages", key_pages, Use::write, kPageAxes).view<4>(),
      .value_pages = held.hold("store: value_pages", value_pages, Use::write, kPageAxes).view<4>(),
      .tokens = tokens,
      .on_gpu = to_gpu(gpu)};
  const WithoutGil unlocked;
  borrowed::store(args);
}

void attend_borrowed(const nb::list& entry_fields, nb::handle query, nb::handle key_pages,
                     nb::handle value_pages, const nb::list& new_tokens, const nb::tuple& rule,
                     nb::handle value_query, nb::handle out, nb::handle lse, nb::handle scale,
                     nb::handle softcap, nb::handle sinks, nb::handle gpu, nb::handle selection) {
  std::vector<borrowed::Entry> entries;
  for (const nb::handle fields : entry_fields) entries.push_back(numbers_of_entry(fields));
  borrowed::AttentionArgs args{.entries = entries,
                               .window = unless_none(to_integer, "attention: window", rule[0]),
                               .sink_tokens = to_integer("attention: sink_tokens", rule[1]),
                               .chunk = unless_none(to_integer, "attention: chunk", rule[2]),
                               .ahead = unless_none(to_integer, "attention: ahead", rule[3]),
                               .scale = unless_none(to_number, "attention: scale", scale),
                               .softcap = unless_none(to_number, "attention: softcap", softcap),
                               .poll = SignalPoll()};
  put_selection(selection, args);

  Holdings held;
  for (std::size_t i = 0; i < entries.size(); ++i) add_tensors(entries[i], entry_fields[i], held);
  const std::vector<borrowed::NewTokens> tokens = to_new_tokens(new_tokens, held);
  const Use use = tokens.empty() ? Use::read : Use::write;
  const auto keys = held.hold("attention: key_pages", key_pages, use, kPageAxes).view<4>();
  const auto values = held.hold("attention: value_pages", value_pages, use, kPageAxes).view<4>();
  args.query = held.hold("attention: query", query).view();
  args.key_pages = keys;
  args.value_pages = values;
  args.out = held.hold("attention: out", out, Use::write).view();
  args.lse = held.hold("attention: lse", lse, Use::write).floats_if_given();
  if (!tokens.empty()) args.store = borrowed::StoreArgs{keys, values, tokens};
  args.value_query = held.hold("attention: value_query", value_query).view_if_given();
  args.sinks = held.floats("attention: sinks", sinks);
  args.on_gpu = to_gpu(gpu);
  const WithoutGil unlocked;
  borrowed::attention(args);
}

void merge_borrowed(const nb::list& pairs, nb::handle out, nb::handle lse, nb::handle gpu) {
  Holdings held;
  std::vector<borrowed::Part> parts;
  for (const nb::handle pair : pairs) {
    parts.push_back(
        {.out = held.hold("merge: a part's output", nb::object(pair[0])).view(),
         .lse = held.floats("merge: a part's lse", pair[1]).value_or(std::span<const float>())});
  }
  const borrowed::MergeArgs args{.parts = parts,
                                 .out = held.hold("merge: out", out, Use::write).view(),
                                 .lse = held.hold("merge: lse", lse, Use::write).floats_if_given(),
                                 .on_gpu = to_gpu(gpu)};
  const WithoutGil unlocked;
  borrowed::merge(args);
}

}  // namespace

void bind_borrowed(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("attend_borrowed", attend_borrowed, any, any, any, any, any, any, any, any, any, any,
             any, any, any, any);
  module.def("store_borrowed", store_borrowed, any, any, any, any);
  module.def("merge_borrowed", merge_borrowed, any, any, any, any);
}

}  // namespace sinkwell::python
