#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <iterator>
#include <span>
#include <vector>

#include "backends/gpu/calls.h"
#include "backends/gpu/patches.h"

namespace sinkwell::gpu {

/// The arrays of one call that the host has and the kernels need.
class Parcel {
 public:
  /// `send` sets `address`, which must live until then, to where the items are on the device.
  template <class Item, class Target>
  void add(const std::vector<Item>& items, const Target*& address) {
    if (items.empty()) return;
    const std::size_t first = words_.size();
    const std::span bytes = std::as_bytes(std::span(items));
    words_.resize(first + static_cast<std::size_t>(ceil_div(std::ssize(bytes), kWordBytes)));
    std::memcpy(&words_[first], bytes.data(), bytes.size());
    pointers_.emplace_back([first, &address](const Word* all) {
      address = reinterpret_cast<const Target*>(all + first);
    });
  }

  /// The same for [rows, columns] of `number(row, column)`.
  template <class Number>
  void add(Index rows, Index columns, const Number& number, Matrix& matrix) {
    std::vector<float> numbers(rows * columns);
    for (Index i = 0; i < rows * columns; ++i) numbers[i] = number(i / columns, i % columns);
    matrix = {nullptr, DType::f32, {rows, columns}, {columns, 1}};
    add(numbers, matrix.data);
  }

  /// As a rule the words go as kernels' parameters, which a graph can hold. Many go better in one
  /// copy, for which the host waits.
  void go_in_bulk() { is_bulky_ = true; }

  /// A multiple of 16.
  [[nodiscard]] Index bytes() const {
    return round_up(std::ssize(words_) * kWordBytes, kChunkBytes);
  }
  void send_to(std::byte* memory, const CallSite& site) const;
  /// Takes the caller's workspace, with so many more bytes of scratch, which it returns.
  [[nodiscard]] std::byte* send(const CallSite& site, const Launch& launch,
                                Index scratch_bytes) const;

 private:
  std::vector<Word> words_;
  std::vector<std::function<void(const Word*)>> pointers_;
  bool is_bulky_ = false;
};

}  // namespace sinkwell::gpu
