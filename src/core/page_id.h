#pragma once

#include <cstddef>
#include <cstdint>

namespace sinkwell {

/// A page's index in its store. Ids are dense from 0, and only a back end knows the memory of one.
enum class PageId : std::int32_t {};

inline constexpr PageId kNoPage{-1};

[[nodiscard]] constexpr std::size_t index_of(PageId page) { return static_cast<std::size_t>(page); }

}  // namespace sinkwell
