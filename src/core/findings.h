#pragma once

#include <string>

#include "core/lengths.h"

namespace sinkwell {

/// What is wrong, from the one number that a device reports.
std::string words_for(const Finding& finding);

/// The same, and more exactly, when the arrays can be read. `most` is the number's upper limit, and
/// `extent` what was known of its sequence by then.
std::string words_for(const Finding& finding, Index most, const Lengths& given,
                      const Extent& extent);

}  // namespace sinkwell
