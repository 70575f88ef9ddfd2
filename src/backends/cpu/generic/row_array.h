#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// An element for each row of a block. None is initialised, since most blocks have few rows.
template <class Element>
union RowArray {
  RowArray() {}  // NOLINT(modernize-use-equals-default): that would be deleted

  Element& operator[](Index row) { return elements[row]; }
  const Element& operator[](Index row) const { return elements[row]; }
  std::span<Element> first(Index rows) { return std::span(elements).first(rows); }

  std::array<Element, kBlockRows> elements;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
