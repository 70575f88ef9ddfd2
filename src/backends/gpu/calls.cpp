#include "backends/gpu/calls.h"

#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

Side side_of(const ConstPages& pages) {
  const Index size = element_bytes(pages.dtype);
  const auto stride = [&](std::size_t axis) {
    return pages.shape[axis] == 1 ? 0 : pages.strides[axis] * size;
  };
  const auto base = reinterpret_cast<Index>(pages.data);
  const Index steps = base | stride(0) | stride(1) | stride(2) | pages.shape[3] * size;
  const auto dim = static_cast<int>(channels_of(pages));
  return {.base = base,
          .page_stride = stride(0),
          .token_stride = stride(1),
          .head_stride = stride(2),
          .channel_stride = pages.strides[3],
          .dim = dim,
          .channels = dim,
          .dtype = pages.dtype,
          .in_chunks = !is_block(pages.dtype) && pages.strides[3] == 1 && steps % kChunkBytes == 0};
}

void take_pages(const CallSite& site, const ConstPages& keys, const ConstPages& values,
                Problem& problem) {
  site.check_tensor("key_pages", keys);
  site.check_tensor("value_pages", values);
  problem.keys = side_of(keys);
  problem.values = side_of(values);
  problem.page_size = keys.shape[1];
}

}  // namespace

Problem caller_problem(const CallSite& site, const Batch& batch) {
  const CallerKeys& keys = *batch.caller;
  check_scored(site.runtime(),
               keys.value_query ? "attention: with value_query, head_dim + value_dim"
                                : "attention: head_dim",
               batch.layer.spec.head_dim);
  Problem problem = problem_of(batch);
  take_pages(site, keys.key_pages, keys.value_pages, problem);
  problem.value_query = keys.value_query.value_or(ConstTensor{});
  return problem;
}

Problem store_problem(const CallSite& site, const SlotStore& store, const SlotTokens& tokens) {
  Problem problem{.kv_heads = static_cast<int>(store.key_pages.shape[2]),
                  .key = tokens.key,
                  .value = tokens.value};
  take_pages(site, store.key_pages, store.value_pages, problem);
  return problem;
}

std::byte* take_workspace(const CallSite& site, const Launch& launch, Index bytes) {
  const cuda::Workspace& workspace = *launch.workspace;
  if (!workspace) refuse("attention: workspace is missing. Give a source of device memory.");
  void* memory = workspace(bytes);
  if (memory == nullptr) refuse("attention: workspace gave no memory. Return device memory.");
  site.check_memory("attention: workspace", memory, kChunkBytes);
  return static_cast<std::byte*>(memory);
}

}  // namespace sinkwell::gpu
