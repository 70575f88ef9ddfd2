#include <new>

#include "core/backend.h"
#include "core/float_mode.h"
#include "core/mask_tiles.h"
#include "core/refusal.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {

MaskPlan::MaskPlan(const ConstTensor& mask) {
  // Beyond this, the plan's size could overflow.
  constexpr double kMostRows = 0x1p40;
  check_readable("MaskPlan: mask", mask, Elements::floats_or_booleans);
  if (static_cast<double>(mask.shape[0]) * static_cast<double>(mask.shape[1]) > kMostRows) {
    refuse("MaskPlan: mask has shape ", to_text(mask.shape),
           ", but queries x query heads must be at most 2^40.");
  }
  const StandardFloatMode mode;
  try {
    state_ = std::make_shared<detail::MaskTiles>(mask, host_backend().mask_scan());
  } catch (const std::bad_alloc&) {
    const Index bytes = detail::MaskTiles::bytes(mask);
    throw CapacityError(message("MaskPlan: there is no memory for ", bytes,
                                " bytes. Free some, or give the mask without a plan."),
                        bytes);
  }
}

}  // namespace sinkwell::borrowed
