// The calls that give one layer of a step to a back end.
#include "sinkwell/attention.h"

#include <optional>
#include <string_view>
#include <utility>

#include "cache/handles.h"
#include "cache/step_state.h"
#include "core/backend.h"
#include "core/refusal.h"
#include "frontend/call_checks.h"
#include "frontend/selection_checks.h"

namespace sinkwell {
namespace {

/// The store comes first, for whole sequences, and then the pieces attend it as a layer that shares
/// would. A row's bits depend only on what it sees, so the cuts change none.
void attend_with_spans(detail::StepState& step, Batch batch, const Launch& launch) {
  const Backend& backend = backend_of(step.cache().options.device);
  const std::span<const SequenceView> pieces = step.pieces();
  if (!batch.layer.spec.shares) {
    backend.attend({.layer = batch.layer,
                    .group = 0,
                    .key = std::exchange(batch.key, {}),
                    .value = std::exchange(batch.value, {}),
                    .sequences = batch.sequences,
                    .pool = batch.pool,
                    .step = batch.step,
                    .layer_index = batch.layer_index},
                   launch);
  }
  batch.sequences = pieces;
  batch.step = step.number_of_pieces();
  backend.attend(batch, launch);
}

/// `checked` makes the batch from the layer, without its sequences.
template <class Args, class Checked>
void run_layer(std::string_view call, detail::StepState& step, const Args& args, bool uses_spans,
               const Checked& checked) {
  const Device device = step.cache().options.device;
  if (device == Device::cpu && args.stream) {
    refuse<DeviceError>(call, ": the call is on a CUDA stream or a SYCL queue, but the cache is ",
                        "on the cpu. Move the tensors, or make the cache there.");
  }
  const Launch launch{
      .threads = &args.threads, .poll = &args.poll, .stream = args.stream.value_or(nullptr)};
  const auto run = [&](const CheckedLayer& layer, std::span<const SequenceView> views,
                       Replayer* replayer) {
    Batch batch = checked(layer);
    batch.sequences = views;
    batch.pool = &step.cache().pool.store();
    batch.step = step.number();
    batch.layer_index = args.layer;
    if (batch.selection != nullptr) {
      for (const SequenceView& view : views) check_ids(*batch.selection, view, view.places.end);
    }
    if (replayer != nullptr) return replayer->capture(batch, launch.stream);
    if (uses_spans && step.has_spans()) return attend_with_spans(step, batch, launch);
    backend_of(device).attend(batch, launch);
  };
  step.attend_layer(call, args.layer, run);
}

}  // namespace

void attention(const AttentionArgs& args) {
  detail::StepState& step = detail::state_of(args.step);
  const Device device = step.cache().options.device;
  std::optional<Selection> selection;
  run_layer("attention", step, args, args.spans, [&](const CheckedLayer& layer) {
    Batch batch = checked_layer_call(
        {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, device},
        {args.key, args.value, args.alibi_slopes}, layer, step.tokens());
    selection = checked_selection(args.select, args.select_block, batch);
    if (selection) batch.selection = &*selection;
    return batch;
  });
}

void Step::store(const StoreArgs& args) {
  detail::StepState& step = detail::state_of(*this);
  run_layer("store", step, args, false, [&](const CheckedLayer& layer) {
    return checked_store(args.key, args.value, layer, step.tokens());
  });
}

}  // namespace sinkwell
