#pragma once

#include "backends/cpu/generic/engine.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Calls `line.convert(step, from, from_group_bytes, to, to_group_bytes)` for each strip of each
/// step. A step is `Line::kFromGroups` groups, which become `Line::kToGroups`.
template <class Line>
SINKWELL_INLINE void convert_lines(const Conversion& given, Lookahead& lookahead, Line& line) {
  const auto& [from, depth, strips, panel, to] = given;
  const Index rows = rows_per_group(from.panel->storage()) * Line::kFromGroups;
  const Range steps{depth.begin / rows, ceil_div(depth.end, rows)};
  const Index from_strip = from.panel->strip_bytes();
  const Index to_strip = panel.strip_bytes();
  for (Index strip = strips.begin; strip < strips.end;) {
    const Index count = strips_in_band(strip, strips.end).size();
    const Index from_bytes = from.panel->group_bytes(strip);
    const Index to_bytes = panel.group_bytes(strip);
    const std::byte* source = from.line(steps.begin * Line::kFromGroups, strip);
    std::byte* target = to + panel.line(steps.begin * Line::kToGroups, strip);
    Fetcher fetcher = lookahead.share(steps.size());
    for (Index step = steps.begin; step < steps.end; ++step) {
      fetcher.take_turn(step - steps.begin);
      for (Index i = 0; i < count; ++i) {
        line.convert(step, source + i * from_strip, from_bytes, target + i * to_strip, to_bytes);
      }
      source += Line::kFromGroups * from_bytes;
      target += Line::kToGroups * to_bytes;
    }
    strip += count;
  }
}

/// Each pass of an arithmetic becomes a group of its own, in the type that the pass multiplies.
template <class Arithmetic>
struct PassesApart {
  static constexpr Index kFromGroups = 1;
  static constexpr Index kToGroups = Arithmetic::kPasses;

  static SINKWELL_INLINE void convert(Index /*step*/, const std::byte* from, Index /*from_bytes*/,
                                      std::byte* to, Index to_bytes) {
    constexpr Index kVectorBytes = word_bytes(Arithmetic::kStorage) * kLanes;
    SINKWELL_UNROLL
    for (Index i = 0; i < kStrip / kLanes; ++i) {
      SINKWELL_UNROLL
      for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
        store(to + pass * to_bytes + i * Index{sizeof(Words)},
              Arithmetic::right(from + i * kVectorBytes, pass, ~Words{}));
      }
    }
  }
};

/// Inside a product, widening would be done again for every few rows, and on the ports that the
/// multiplications need.
template <class Arithmetic>
void widen_panel(const Conversion& conversion, Lookahead& lookahead) {
  PassesApart<Arithmetic> line;
  convert_lines(conversion, lookahead, line);
}

/// `engine`, for panels that `convert` first takes to the type `converted`.
constexpr Engine after(void (*convert)(const Conversion&, Lookahead&), Storage converted,
                       Engine engine) {
  return {engine.multiply, engine.rows, engine.span_rows, convert, converted};
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
