#include "frontend/selection_checks.h"

#include "core/refusal.h"
#include "frontend/tensor_checks.h"

namespace sinkwell {
namespace {

constexpr Index kMostIds = Index{1} << 20;

}  // namespace

std::optional<Selection> checked_selection(const std::optional<Integers<3>>& select, Index block,
                                           const Batch& batch) {
  if (!select) {
    if (block != 1) refuse("attention: select_block is given without select. Leave it out.");
    return std::nullopt;
  }
  if (batch.layer.spec.recall) {
    refuse("attention: select is given, but this layer has recall, which chooses for itself.");
  }
  check_bounds("attention: select_block", block, 1, kMaxLength);
  const auto [tokens, heads, count] = select->shape;
  const Index kv_heads = batch.layer.spec.kv_heads;
  if (tokens != batch.query.shape[0] || (heads != 1 && heads != kv_heads) || count < 0 ||
      count > kMostIds) {
    refuse("attention: select has shape ", to_text(select->shape), ", but must be [",
           batch.query.shape[0], ", ", kv_heads, " or 1, up to ", kMostIds,
           "]: [tokens, kv_heads, ids].");
  }
  check_readable("attention: select",
                 ConstTensor{select->data, DType::f32, select->shape, select->strides},
                 Elements::floats);
  return Selection{*select, block};
}

void check_ids(const Selection& selection, const SequenceView& sequence, Index keys) {
  const Index blocks = ceil_div(keys, selection.block);
  for_each_id(selection, sequence, [&](Index token, Index head, Index id) {
    if (id >= -1 && id < blocks) return;
    refuse("select[", sequence.first_token + token, ", ", head, "] has ", id,
           ", but its sequence's ", keys, " keys make ", blocks, " blocks of ", selection.block,
           ", counted from 0. Pad with -1.");
  });
}

}  // namespace sinkwell
