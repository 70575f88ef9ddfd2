// The public calls that save, load and inspect.
#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>

#include "cache/admission.h"
#include "cache/handles.h"
#include "cache/saved/transfer.h"
#include "core/refusal.h"
#include "sinkwell/cache.h"
#include "sinkwell/saved.h"

namespace sinkwell {
namespace {

using detail::CacheState;
using detail::SequenceState;
using saved::Header;
using saved::Source;

/// A sequence as it was when a save began: a fork, so that the sequence itself may go on.
class Snapshot {
 public:
  Snapshot(const SequenceState& sequence, const Metadata& metadata) : fork_(sequence.cache()) {
    CacheState& cache = *sequence.cache();
    {
      const std::scoped_lock lock(cache.mutex);
      sequence.require_idle("save");
      fork_.inherit(sequence);
    }
    SavedInfo info{
        .layers = saved::layers_of(cache), .length = fork_.length(), .metadata = metadata};
    // While no key is lost, the oldest query has no effect. Equal states then give equal files.
    const detail::History& history = fork_.history();
    header_ =
        saved::make_header(std::move(info), history.holds_everything() ? 0 : history.oldest_query);
    start_ = std::ssize(print_header(header_));
  }

  [[nodiscard]] Index file_bytes() const { return start_ + header_.data_bytes; }

  void write(saved::Write to) {
    header_.data_crc = write_data(
        header_, fork_,
        [&](Index offset, std::span<const std::byte> bytes) { to(start_ + offset, bytes); });
    const std::string front = print_header(header_);
    to(0, std::as_bytes(std::span(front)));
  }

 private:
  SequenceState fork_;
  Header header_;
  Index start_ = 0;
};

/// Runs `read`, and gives its FormatError a subject.
template <class Read>
auto reading(std::string_view call, const Source& source, const Read& read) {
  try {
    return read();
  } catch (const FormatError& error) {
    refuse<FormatError>(call, ": ", source.name(), " ", error.what());
  }
}

void take_pages(SequenceState& sequence, const Header& header, const Source& source) {
  CacheState& cache = *sequence.cache();
  const Index length = header.info.length;
  const Index oldest = detail::oldest_within(cache.options.rewind, length, header.oldest_query);
  const Index bytes = sequence.history().bytes_of(length, oldest);
  const auto check_room = [&] { detail::check_room(cache, bytes, "load", "Free a sequence"); };
  std::unique_lock lock(cache.mutex);
  check_room();
  if (!is_vacant(cache, bytes)) {
    // No checkpoint gives way to a damaged file, so this one is read twice.
    lock.unlock();
    read_data(header, source, nullptr);
    lock.lock();
    check_room();
    make_room(cache, bytes);
  }
  take_room(cache, bytes, "load", "Free a sequence", [&] { sequence.restore(length, oldest); });
}

std::shared_ptr<SequenceState> load_from(const Source& source,
                                         const std::shared_ptr<CacheState>& cache,
                                         Metadata* metadata) {
  return reading("load", source, [&] {
    Header header = read_header(source);
    saved::require_equal(header.info.layers, *cache);
    auto sequence = std::make_shared<SequenceState>(cache);
    take_pages(*sequence, header, source);
    read_data(header, source, sequence.get());
    if (metadata != nullptr) *metadata = std::move(header.info.metadata);
    return sequence;
  });
}

SavedInfo inspect(const Source& source) {
  return reading("inspect_saved", source, [&] { return read_header(source).info; });
}

}  // namespace

void Sequence::save(const std::string& path, const Metadata& metadata) const {
  std::optional<Snapshot> snapshot(std::in_place, *detail::state_of(*this), metadata);
  saved::Replacement file(path);
  snapshot->write(
      [&](Index offset, std::span<const std::byte> bytes) { file.write(offset, bytes); });
  snapshot.reset();  // Its pages need not wait for the disk.
  file.commit();
}

std::vector<std::byte> Sequence::to_bytes(const Metadata& metadata) const {
  Snapshot snapshot(*detail::state_of(*this), metadata);
  std::vector<std::byte> file(static_cast<std::size_t>(snapshot.file_bytes()));
  snapshot.write([&](Index offset, std::span<const std::byte> bytes) {
    std::copy_n(bytes.data(), bytes.size(), file.data() + offset);
  });
  return file;
}

Sequence Cache::load(const std::string& path, Metadata* metadata) {
  return detail::Access::wrap<Sequence>(load_from(Source(path), detail::state_of(*this), metadata));
}

Sequence Cache::load(std::span<const std::byte> bytes, Metadata* metadata) {
  return detail::Access::wrap<Sequence>(
      load_from(Source(bytes), detail::state_of(*this), metadata));
}

SavedInfo inspect_saved(const std::string& path) { return inspect(Source(path)); }
SavedInfo inspect_saved(std::span<const std::byte> bytes) { return inspect(Source(bytes)); }

}  // namespace sinkwell
