#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sinkwell/device.h"
#include "sinkwell/export.h"
#include "sinkwell/layer.h"
#include "sinkwell/saved.h"
#include "sinkwell/tensor.h"
#include "sinkwell/threads.h"
#include "sinkwell/tree.h"

namespace sinkwell {

namespace detail {
struct Access;
struct CacheState;
struct RecordingState;
class SequenceState;
class StepState;
}  // namespace detail

/// A host's own memory for pages, on the cache's device. A cache makes one call at a time, from the
/// threads that use it, until it and all that came from it are gone. Neither may call the cache.
struct PageAllocator {
  /// Null if there is no room. On CUDA, the memory must be ready for work on any stream.
  std::function<void*(std::int64_t bytes, std::int64_t alignment)> allocate;
  /// Takes back the whole of one result of `allocate`, which no work uses any more.
  std::function<void(void* memory, std::int64_t bytes)> deallocate;
  /// For an allocator on CUDA that keeps the order of streams, as PyTorch's does: the cudaStream_t
  /// of the next `allocate`. The memory need then be ready only for that stream's later work, and
  /// it comes back in the same way, without a wait. The cache takes large slabs and its scratch
  /// there.
  std::function<void*()> stream = nullptr;
};

struct CacheOptions {
  /// The most tokens or tree nodes that one sequence may bring to a step.
  std::optional<std::int64_t> max_forward = std::nullopt;
  /// A sequence can go back to this many tokens short of its longest committed length.
  std::int64_t rewind = 0;
  /// The most bytes of pages, those of open steps and of a prefix index included.
  std::optional<std::int64_t> max_bytes = std::nullopt;
  Device device = Device::cpu;
  /// Which GPU. Unless given, it is the current one on CUDA, and the first on xpu.
  std::optional<std::int64_t> device_index = std::nullopt;
  /// Where pages come from, in place of the system or CUDA. The cache keeps a copy.
  const PageAllocator* allocator = nullptr;
  /// On the cpu, pages lie in unnamed files in this folder, and the system keeps in memory only
  /// those that are in use. A forked child cannot use such a cache.
  std::optional<std::string> page_folder = std::nullopt;
};

/// Some tokens of one layer, from `Sequence::read`, in the host's memory.
struct StoredTokens {
  /// In rising order.
  std::vector<std::int64_t> positions;
  /// Row-major [tokens, kv_heads, head_dim]. With `rope`, each is rotated at its position.
  std::vector<float> keys;
  /// Row-major [tokens, kv_heads, value_dim].
  std::vector<float> values;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t value_dim = 0;
};

/// One stream of tokens. Its pages go back to the pool when it is freed or destroyed. It may
/// outlive its `Cache`. While it is in an open step it cannot be rewound, forked, read, saved or
/// freed.
class SINKWELL_API Sequence {
 public:
  Sequence(Sequence&&) noexcept = default;
  Sequence& operator=(Sequence&&) noexcept = default;
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() = default;

  /// Tokens committed so far, those that have left a window included.
  [[nodiscard]] std::int64_t length() const;
  /// The most that `rewind` accepts now.
  [[nodiscard]] std::int64_t rewindable() const;
  /// Forgets the last `tokens` tokens.
  void rewind(std::int64_t tokens);
  /// An independent sequence with the same history. Pages are shared until one side writes.
  [[nodiscard]] Sequence fork() const;
  void free();

  /// A decoded copy of the committed tokens that the next query may see in a layer.
  [[nodiscard]] StoredTokens read(std::int64_t layer) const;

  /// Replaces the file at `path` whole or not at all. The system's errors, such as a full disk, are
  /// thrown as std::system_error.
  void save(const std::string& path, const Metadata& metadata = {}) const;
  /// What `save` would write.
  [[nodiscard]] std::vector<std::byte> to_bytes(const Metadata& metadata = {}) const;

 private:
  friend detail::Access;
  Sequence() = default;

  std::shared_ptr<detail::SequenceState> state_;
};

/// The positions from `begin` up to, and not including, `end`.
struct TokenSpan {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// One sequence's part in a step.
struct StepEntry {
  Sequence& sequence;
  /// A count of tokens that follow one another, or a tree. Both take the same memory.
  std::variant<std::int64_t, Tree> tokens = std::int64_t{0};
  /// A query in one of these also sees its later keys. They lie among the tokens that the step
  /// brings, in order, and neither overlap nor are empty. Not for a tree. They take no pages.
  std::vector<TokenSpan> spans = {};
};

/// What a CUDA graph of a step's attention reads on the device, from `Step::record`. Keep it for as
/// long as the graph. A copy stands for the same recording.
class SINKWELL_API Recording {
 public:
  /// Of the CUDA device on which the graph runs.
  [[nodiscard]] std::int64_t device_index() const;

 private:
  friend detail::Access;
  Recording() = default;

  std::shared_ptr<detail::RecordingState> state_;
};

/// One forward pass: begun by `Cache::step`, attended layer by layer, then committed.
/// Destroying an open step aborts it.
class SINKWELL_API Step {
 public:
  /// Fill this with designated initialisers. The fields are those of `AttentionArgs`.
  struct StoreArgs {
    std::int64_t layer = 0;
    ConstTensor key = {};
    /// Not for a layer that has its values in its keys.
    std::optional<ConstTensor> value = std::nullopt;
    std::function<void()> poll = nullptr;
    Threads threads = {};
    std::optional<void*> stream = std::nullopt;
  };

  Step(Step&& other) noexcept;
  Step& operator=(Step&& other) noexcept;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  /// The position of each token: the step's sequences, one after another.
  [[nodiscard]] std::vector<std::int64_t> positions() const;
  /// A layer of the step's cache. Throws ArgumentError unless `index` names an attention layer.
  [[nodiscard]] const Layer& layer(std::int64_t index) const;
  /// That of the step's cache.
  [[nodiscard]] Device device() const;
  /// False once committed or aborted.
  [[nodiscard]] bool is_open() const noexcept;
  /// Stores a layer's keys and values as `attention` does, and attends nothing. The layer then
  /// counts as attended.
  void store(const StoreArgs& args);
  /// Has `commit` keep only the first `tokens` of those that `sequence` brings; 0 keeps none.
  /// Unless told, a chain keeps all. A later call replaces an earlier one.
  void accept(const Sequence& sequence, std::int64_t tokens);
  /// Has `commit` keep these nodes: a root, and then a child of each in turn. A tree must be told.
  void accept(const Sequence& sequence, std::span<const std::int64_t> path);
  void accept(const Sequence& sequence, std::initializer_list<std::int64_t> path);
  /// Makes the accepted tokens part of their sequences, and leaves no trace of the others. Every
  /// layer that stores must have been attended.
  void commit();
  /// Leaves every sequence as it was before the step.
  void abort();

  /// Comes before a stream is captured. Until `replay` or the step's end, `attention` then only
  /// adds its layer to the graph. It waits for the cache's work in flight.
  [[nodiscard]] Recording record();
  /// Attends the recording's layers: this step's lengths and pages go to the device, and `launch`
  /// launches the graph on `stream`. The step may have any lengths, and up to as many sequences and
  /// tokens as the one that was recorded.
  void replay(const Recording& recording, const std::function<void()>& launch,
              void* stream = nullptr);

 private:
  friend detail::Access;
  Step() = default;

  detail::StepState* state_ = nullptr;
};

/// The layers of one model and a pool of pages for its sequences. Steps on different sequences
/// may run from different threads.
class SINKWELL_API Cache {
 public:
  /// An empty entry is a layer that is not attention, or is another shard's.
  explicit Cache(const std::vector<std::optional<Layer>>& layers, const CacheOptions& options = {});
  Cache(Cache&&) noexcept = default;
  Cache& operator=(Cache&&) noexcept = default;
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache() = default;

  [[nodiscard]] Sequence new_sequence();
  /// A new sequence from one that a cache with equal layers saved. Throws FormatError,
  /// CapacityError or std::system_error with nothing changed. `metadata`, if given, receives the
  /// file's.
  [[nodiscard]] Sequence load(const std::string& path, Metadata* metadata = nullptr);
  [[nodiscard]] Sequence load(std::span<const std::byte> bytes, Metadata* metadata = nullptr);

  /// Checks the limits and reserves every page, or throws with nothing changed.
  [[nodiscard]] Step step(std::span<const StepEntry> entries);
  [[nodiscard]] Step step(std::initializer_list<StepEntry> entries);

  /// What a step with these entries would add to `bytes_in_use` while it is open.
  [[nodiscard]] std::int64_t bytes_needed(std::span<const StepEntry> entries) const;
  [[nodiscard]] std::int64_t bytes_needed(std::initializer_list<StepEntry> entries) const;
  /// The longest chunk, within `max_forward`, at which there is room to feed all these tokens, a
  /// chunk of each sequence per step. 0 if there is none. Shards of one model use their smallest.
  [[nodiscard]] std::int64_t longest_forward(std::span<const StepEntry> entries) const;
  [[nodiscard]] std::int64_t longest_forward(std::initializer_list<StepEntry> entries) const;
  /// The pages of live sequences and open steps, shared ones once. Not those that only a prefix
  /// index holds, which give way.
  [[nodiscard]] std::int64_t bytes_in_use() const;
  /// What `max_bytes` leaves; empty when there is no `max_bytes`.
  [[nodiscard]] std::optional<std::int64_t> bytes_available() const;
  /// Gives the memory of free pages back to the system, or to the allocator. Pages that sequences,
  /// open steps or a prefix index hold stay. On CUDA it may wait for the cache's work in flight.
  void trim();

 private:
  friend detail::Access;

  std::shared_ptr<detail::CacheState> state_;
};

}  // namespace sinkwell
