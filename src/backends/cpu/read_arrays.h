#pragma once

#include <cstdint>
#include <vector>

#include "core/batch.h"
#include "sinkwell/threads.h"

namespace sinkwell::cpu {

/// A batch whose sequences came as arrays, in the form that the kernels take: with a view for each
/// sequence, slots for the new tokens, and rotated copies of the queries and keys.
///
/// It keeps its own copy of each index, so that no other thread can change one between its check
/// and its use.
class ReadArrays {
 public:
  /// Throws ArgumentError.
  ReadArrays(const Batch& given, const Threads& threads);
  ReadArrays(const ReadArrays&) = delete;
  ReadArrays& operator=(const ReadArrays&) = delete;
  ReadArrays(ReadArrays&&) = delete;
  ReadArrays& operator=(ReadArrays&&) = delete;
  ~ReadArrays() = default;

  [[nodiscard]] const Batch& batch() const { return batch_; }

 private:
  void read_extents();
  void make_views();
  void copy_page_table();
  void read_factors();
  void descale_value_queries();
  void make_store();
  [[nodiscard]] std::vector<std::int64_t> checked_slots() const;

  const SequenceArrays& arrays_;
  const Lengths& lengths_;
  Batch batch_;
  CallerKeys caller_;
  std::vector<Extent> extents_;
  std::vector<SequenceView> views_;
  std::vector<std::int32_t> table_;
  /// Each is [sequences, heads], or empty.
  std::vector<float> q_descale_, k_descale_, v_descale_, key_scales_, slopes_;
  std::vector<float> query_, value_query_, key_;
  std::vector<std::int64_t> slots_;
  std::vector<SlotTokens> tokens_;
  SlotStore store_;
};

}  // namespace sinkwell::cpu
