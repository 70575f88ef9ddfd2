#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

// Runs a kernel's threads as fibers. The first warp that can run does so until it has to wait, and
// each of its lanes runs alone from one warp instruction to the next. Warps and lanes are ranked
// forwards or backwards by launch. That is as far apart as threads can get, so a missing barrier
// changes the result.
namespace emulation {

inline constexpr int kLanes = 32;
inline constexpr int kMostThreads = 1024;
inline constexpr int kMostWarps = kMostThreads / kLanes;

void run_grid(dim3 grid, int threads, std::size_t shared_bytes, const std::function<void()>& body);

/// Where the running thread is.
struct Here {
  int thread = 0;
  int threads = 0;
  dim3 block;
  dim3 grid;
  /// It starts as NaN, and has just the size that the launch asked for.
  std::span<std::byte> shared;
};
extern Here here;

/// A line of a kernel. As a default argument, `Site()` is the caller's.
struct Site {
  explicit Site(const char* in = __builtin_FILE(), int at = __builtin_LINE()) noexcept
      : file(in), line(at) {}
  const char* file;
  int line;
};
bool operator==(Site a, Site b);
std::string name_of(Site site);

/// Ends the process, and names the running thread.
[[noreturn]] void fail_at(Site site, const std::string& rule);

/// The lanes of a warp, gathered at one instruction.
struct Meeting {
  int warp = 0;
  Site site;
  /// What all the lanes had to agree on.
  std::uint64_t uniform = 0;
  std::array<void*, kLanes> lanes{};

  template <class Operands>
  [[nodiscard]] Operands& of(int lane) const {
    return *static_cast<Operands*>(lanes[lane]);
  }
};

struct Instruction {
  const char* name;
  void (*execute)(const Meeting&);
  /// Otherwise lanes that have exited are excused.
  bool needs_every_lane = true;
};

/// The lanes must all come with the same `instruction`, `site` and `uniform`.
void with_warp(const Instruction& instruction, void* operands, Site site,
               std::uint64_t uniform = 0);

/// Runs `action` once for all the lanes that come here before their warp next stops.
void with_any_lanes(void (*action)());

/// Something that a thread or a warp waits for. The functions are given `object` and `value`.
struct Wait {
  bool (*is_over)(int, int) = nullptr;
  std::string (*describe)(int, int) = nullptr;
  int object = 0;
  int value = 0;
};

void wait_until(const Wait& wait, Site site);
/// From an instruction's `execute`: the warp goes on only when the wait is over, and after any
/// earlier warp that can run.
void hold_warp(const Wait& wait);
/// Lets earlier warps run, since this thread may have freed one.
void give_way();

/// The part of the running thread's stack that its callers use.
std::span<const std::byte> stack_in_use();

}  // namespace emulation
