#include "shared_memory.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "machine.h"

namespace emulation {
namespace {

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
  int group;
  Site site;
};

struct Copies {
  std::vector<Copy> in_flight;
  int groups = 0;
};

std::array<Copies, kMostThreads> copies;
std::vector<std::byte> published;
/// Only a block that needs `published` pays for filling it.
bool is_published_filled = false;

/// In words, since a call of memcpy is slow under a sanitizer.
void copy_words(void* to, const void* from, std::size_t bytes) {
  if (bytes == 16) {
    std::memcpy(to, from, 16);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, 4);
  }
}

}  // namespace

unsigned shared_address(const void* pointer, Site site) {
  return kSharedStart + static_cast<unsigned>(offset_in_shared(pointer, 0, 1, site));
}

std::size_t offset_in_shared(const void* first, std::size_t bytes, std::size_t alignment,
                             Site site) {
  const auto offset = reinterpret_cast<std::uintptr_t>(first) -
                      reinterpret_cast<std::uintptr_t>(here.shared.data());
  if (offset > here.shared.size() || here.shared.size() - offset < bytes) {
    fail_at(site, "an address is outside shared memory");
  }
  if ((offset & (alignment - 1)) != 0) fail_at(site, "an address in shared memory is misaligned");
  return offset;
}

void check_source(const void* first, std::size_t bytes, std::size_t alignment, Site site) {
  if (!is_device_memory(first, bytes)) fail_at(site, "a copy's source is outside device memory");
  if ((reinterpret_cast<std::uintptr_t>(first) & (alignment - 1)) != 0) {
    fail_at(site, "a copy's source is misaligned");
  }
}

void start_copy(void* to, const void* from, std::size_t bytes, Site site) {
  static constexpr std::array kNan{~0U, ~0U, ~0U, ~0U};
  offset_in_shared(to, bytes, bytes, site);
  check_source(from, bytes, bytes, site);
  copy_words(to, kNan.data(), bytes);
  Copies& own = copies[here.thread];
  own.in_flight.push_back({to, from, bytes, own.groups, site});
}

void commit_copies() { ++copies[here.thread].groups; }

void finish_copies(int latest) {
  Copies& own = copies[here.thread];
  std::erase_if(own.in_flight, [&](const Copy& copy) {
    const bool lands = copy.group < own.groups - latest;
    if (lands) copy_words(copy.to, copy.from, copy.bytes);
    return lands;
  });
}

std::byte* published_memory() {
  if (!std::exchange(is_published_filled, true)) {
    if (published.size() < here.shared.size()) published.resize(here.shared.size());
    std::memset(published.data(), 0xff, here.shared.size());
  }
  return published.data();
}

void publish_writes() {
  with_any_lanes([] {
    // Not by assign, whose memmove goes a byte at a time under a sanitizer.
    if (!here.shared.empty())
      std::memcpy(published_memory(), here.shared.data(), here.shared.size());
  });
}

void reset_shared_memory() {
  std::ranges::fill(here.shared, std::byte{0xff});
  is_published_filled = false;
  for (int thread = 0; thread < here.threads; ++thread) copies[thread].groups = 0;
}

void check_copies_ended() {
  for (here.thread = 0; here.thread < here.threads; ++here.thread) {
    const std::vector<Copy>& left = copies[here.thread].in_flight;
    if (!left.empty()) fail_at(left.front().site, "a thread exits with copies in flight");
  }
}

}  // namespace emulation
