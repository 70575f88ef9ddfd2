#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#include "backends/gpu/device_allocator.h"

namespace sinkwell::gpu {

template <class Item>
inline constexpr Index kWordsOf = sizeof(Item) / kWordBytes;

/// Words on the device, of which the host has a copy, so that only those that change are sent. They
/// start as zeros. Its user has a `Queue::Hold`.
class Mirror {
 public:
  Mirror(const std::shared_ptr<DeviceAllocator>& allocator, Index words)
      : queue_(allocator->queue()),
        words_(static_cast<std::size_t>(words)),
        block_(allocator, words * kWordBytes) {
    Stream stream = queue_.own_stream();
    queue_.run(stream, [&] { queue_.runtime().clear(at<Word>(0), words * kWordBytes, stream); });
  }

  [[nodiscard]] Index size() const { return std::ssize(words_); }

  /// On the device.
  template <class Item>
  [[nodiscard]] Item* at(Index word) const {
    return reinterpret_cast<Item*>(block_.memory().data() + word * kWordBytes);
  }

  /// It goes to the device before the queue's next work.
  template <class Item>
  void put(Index first, const Item& item) {
    static_assert(std::has_unique_object_representations_v<Item> && sizeof(Item) % kWordBytes == 0);
    std::array<Word, kWordsOf<Item>> words;
    std::memcpy(words.data(), &item, sizeof item);
    for (Index i = 0; i < kWordsOf<Item>; ++i) {
      Word& own = words_[first + i];
      if (own == words[i]) continue;
      queue_.patch(at<Word>(first + i), &own);
      own = words[i];
    }
  }

 private:
  Queue& queue_;
  std::vector<Word> words_;
  /// It goes first, which has the queue send what it still has to read of `words_`.
  Block block_;
};

}  // namespace sinkwell::gpu
