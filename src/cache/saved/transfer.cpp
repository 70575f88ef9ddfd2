#include "cache/saved/transfer.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <numeric>
#include <vector>

#include "cache/saved/crc32.h"
#include "core/grid.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "core/thread_count.h"

namespace sinkwell::saved {
namespace {

/// Small enough to stay in a core's cache from the system call to the checksum and the pages.
constexpr Index kBatchBytes = Index{256} << 10;

/// Rows that follow one another in a layer's tensors. No page is in two batches.
struct Batch {
  /// Its place in `Header::stored`, which is that of the page list.
  std::size_t list;
  Range positions;
  Index first_row;
};

Index sum(const std::array<Index, kTokenParts>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Index{0});
}

std::vector<Batch> batches_of(const Header& header) {
  std::vector<Batch> batches;
  for (std::size_t list = 0; list < header.stored.size(); ++list) {
    const Layer layer = header.info.layers[header.stored[list].layer].value_or(Layer{});
    const PageGrid grid{Rule(layer)};
    const Index pages = ceil_div(kBatchBytes, kPageTokens * sum(header.stored[list].sizes));
    Index row = 0;
    for (Range rest : {header.stored[list].sinks, header.stored[list].recent}) {
      while (!rest.empty()) {
        const Index end = rest.begin - grid.slot_of(rest.begin) + pages * kPageTokens;
        batches.push_back({list, {rest.begin, std::min(end, rest.end)}, row});
        row += batches.back().positions.size();
        rest.begin = end;
      }
    }
  }
  return batches;
}

/// A batch in a thread's own memory, as the file has it.
class Staged {
 public:
  Staged(const Header& header, const Batch& batch, std::vector<std::byte>& memory)
      : header_(header), batch_(batch), sizes_(header.stored[batch.list].sizes) {
    const Index rows = batch.positions.size();
    memory.resize(std::max(memory.size(), static_cast<std::size_t>(rows * sum(sizes_))));
    std::span<std::byte> rest = memory;
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      parts_[part] = rest.first(static_cast<std::size_t>(rows * sizes_[part]));
      rest = rest.subspan(parts_[part].size());
    }
  }

  /// Calls `move(offset, bytes)` for each tensor, and returns their share in the checksum.
  template <class Move>
  [[nodiscard]] std::uint32_t each_tensor(const Move& move) const {
    std::uint32_t share = 0;
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      if (parts_[part].empty()) continue;
      const Index offset =
          header_.stored[batch_.list].offsets[part] + batch_.first_row * sizes_[part];
      move(offset, parts_[part]);
      share ^= crc32_share(parts_[part], header_.data_bytes - offset - std::ssize(parts_[part]));
    }
    return share;
  }

  /// Calls `move(layer, page, positions, slots, rows)` for each page of the batch that `sequence`
  /// holds.
  template <class Move>
  void each_page(const detail::SequenceState& sequence, const Move& move) const {
    const CheckedLayer& layer = sequence.cache()->layer(header_.stored[batch_.list].layer);
    const PageView pages = sequence.lists()[batch_.list].view();
    const PageGrid grid(layer.rule);
    Range held = batch_.positions;
    if (!layer.rule.is_sink(held.begin))
      held = intersect(held, sequence.history().keys(layer.keeping));
    const Range cells = grid.cells_of(held);
    for (Index cell = cells.begin; cell < cells.end; ++cell) {
      const Range positions = intersect(held, grid.positions_of(cell));
      const auto row = [&](std::size_t part) -> std::byte* {
        if (sizes_[part] == 0) return nullptr;
        return parts_[part].data() + (positions.begin - batch_.positions.begin) * sizes_[part];
      };
      move(layer, pages.id(cell), positions, positions.shifted(-grid.positions_of(cell).begin),
           TokenRows{row(0), row(1), row(2), row(3), row(4)});
    }
  }

 private:
  const Header& header_;
  const Batch& batch_;
  /// Of one token.
  std::array<Index, kTokenParts> sizes_;
  std::array<std::span<std::byte>, kTokenParts> parts_;
};

/// Returns the checksum, of which `work` returns a batch's share.
template <class Work>
std::uint32_t each_batch(const Header& header, const Work& work) {
  const std::vector<Batch> batches = batches_of(header);
  const int threads = header.data_bytes > kBatchBytes ? thread_count() : 1;
  std::vector<std::vector<std::byte>> memory(static_cast<std::size_t>(threads));
  std::atomic<std::uint32_t> crc = 0;
  parallel_for(std::ssize(batches), threads, [&](Index index, int worker) {
    crc ^= work(Staged(header, batches[index], memory[worker]));
  });
  return crc;
}

}  // namespace

std::uint32_t write_data(const Header& header, const detail::SequenceState& sequence, Write write) {
  const PageStore& store = sequence.cache()->pool.store();
  return each_batch(header, [&](const Staged& staged) {
    staged.each_page(sequence, [&](const CheckedLayer& layer, PageId page, Range /*positions*/,
                                   Range slots, const TokenRows& rows) {
      store.export_tokens(layer.spec, page, slots, rows);
    });
    return staged.each_tensor(write);
  });
}

void read_data(const Header& header, const Source& source, const detail::SequenceState* sequence) {
  const Index start = source.size() - header.data_bytes;
  const std::uint32_t crc = each_batch(header, [&](const Staged& staged) {
    const std::uint32_t share = staged.each_tensor(
        [&](Index offset, std::span<std::byte> to) { source.read(start + offset, to); });
    if (sequence == nullptr) return share;
    const PageStore& store = sequence->cache()->pool.store();
    staged.each_page(*sequence, [&](const CheckedLayer& layer, PageId page, Range positions,
                                    Range slots, const TokenRows& rows) {
      store.import_tokens(layer.spec, rows, page, slots);
      store.summarise(layer, page, positions);
    });
    return share;
  });
  if (crc != header.data_crc) {
    refuse<FormatError>("is damaged: its data does not match its checksum.");
  }
}

}  // namespace sinkwell::saved
