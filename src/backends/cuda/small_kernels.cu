// Every kernel but that of attention.
#include <algorithm>
#include <iterator>

#include "backends/cuda/device/check_kernels.h"
#include "backends/cuda/device/copy_kernels.h"
#include "backends/cuda/device/merge_kernel.h"
#include "backends/cuda/device/store_kernel.h"
#include "backends/cuda/kernels.h"

namespace sinkwell::cuda {
namespace {

/// A launch can carry 32,764 bytes, and costs less with no more than 4,096.
constexpr int kSmallParcel = 500;
constexpr int kLargeParcel = 4000;

template <int Words>
void send(std::span<const std::uint64_t> words, std::uint64_t* to, Stream stream) {
  Parcel<Words> parcel{to, std::ssize(words), {}};
  std::copy(words.begin(), words.end(), parcel.words);
  launch(upload_kernel<Words>, {ceil_div(parcel.count, kWarp), 1, kWarp}, stream, parcel);
}

}  // namespace

void check_on_device(const Checks& checks, Stream stream) {
  const Problem& problem = checks.problem;
  if (problem.spans != nullptr) {
    launch(check_batch_kernel, {problem.batch, 1, kCheckThreads}, stream, checks);
  } else {
    const Index blocks = ceil_div(problem.slots.shape[0], kCheckThreads);
    launch(check_slots_kernel, {blocks, 1, kCheckThreads}, stream, checks);
  }
}

void store_tokens(const Problem& problem, Stream stream) {
  const Index blocks = ceil_div(problem.key.shape[0] * problem.kv_heads, kStoreWarps);
  launch(store_kernel, {blocks, 2, kStoreWarps * kWarp}, stream, problem);
}

void merge_segments(const Problem& problem, Stream stream) {
  const Index rows = std::min<Index>(problem.most_queries * problem.group, block_rows(problem.dim));
  launch(merge_kernel,
         {problem.blocks() * problem.kv_heads, ceil_div(rows, kMergeWarps), kMergeWarps * kWarp},
         stream, problem);
}

void copy_pages(const Copies& copies, Stream stream) {
  launch(copy_kernel, {copies.runs, 1, kCopyThreads}, stream, copies);
}

void upload(std::span<const std::uint64_t> words, void* to, Stream stream) {
  for (std::size_t first = 0; first < words.size(); first += kLargeParcel) {
    const auto part =
        words.subspan(first, std::min<std::size_t>(kLargeParcel, words.size() - first));
    const auto carry = part.size() <= kSmallParcel ? send<kSmallParcel> : send<kLargeParcel>;
    carry(part, static_cast<std::uint64_t*>(to) + first, stream);
  }
}

}  // namespace sinkwell::cuda
