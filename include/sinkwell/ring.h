#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "sinkwell/export.h"
#include "sinkwell/layer.h"
#include "sinkwell/tensor.h"
#include "sinkwell/threads.h"

namespace sinkwell {

namespace detail {
struct Access;
struct RingLayout;
}  // namespace detail

struct RingOptions {
  /// The most tokens of one call.
  std::int64_t max_forward = 0;
  /// The most tokens of the sequence. A layer with a window or a chunk needs no limit.
  std::optional<std::int64_t> max_length = std::nullopt;

  bool operator==(const RingOptions&) const = default;
};

/// One layer of one sequence, in a fixed run of opaque bytes that the caller owns. It gives the
/// same bits as a `Cache`. All state is in those bytes, so one `Ring` serves any number of
/// sequences, on any threads.
class SINKWELL_API Ring {
 public:
  /// Fill this with designated initialisers: fields are only ever appended. Those without a comment
  /// are as in `sinkwell::AttentionArgs`.
  struct AttentionArgs {
    /// At least `Ring::bytes`, with any alignment. Between calls it may be moved or copied.
    std::span<std::byte> memory = {};
    /// That of the first token: where the last call ended, or 0, which begins a new sequence
    /// whatever the memory holds. A layer that shares is given its owner's memory and last
    /// position.
    std::int64_t position = 0;
    ConstTensor query = {};
    std::optional<ConstTensor> key = std::nullopt;
    std::optional<ConstTensor> value = std::nullopt;
    Tensor out = {};
    std::optional<std::span<float>> lse = std::nullopt;
    std::optional<double> scale = std::nullopt;
    std::optional<double> softcap = std::nullopt;
    std::optional<std::span<const float>> sinks = std::nullopt;
    std::optional<std::span<const float>> alibi_slopes = std::nullopt;
    Threads threads = {};
  };

  /// Throws ArgumentError.
  Ring(const Layer& layer, const RingOptions& options);
  /// A move copies too, so a ring is never empty.
  Ring(const Ring&) = default;
  Ring& operator=(const Ring&) = default;

  /// Room for the sink tokens, the window and `max_forward`. The same on every processor.
  [[nodiscard]] std::int64_t bytes() const;

  /// Stores the keys and values, then attends over what each query sees. A refused call changes
  /// nothing. A thread's first call takes the scratch for the longest chunk and context, so that
  /// later ones with as many query heads and threads allocate nothing.
  void attention(const AttentionArgs& args) const;

 private:
  friend detail::Access;

  std::shared_ptr<const detail::RingLayout> state_;
};

}  // namespace sinkwell
