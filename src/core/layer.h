#pragma once

#include "core/range.h"
#include "core/rotation.h"
#include "core/rule.h"
#include "sinkwell/layer.h"

namespace sinkwell {

inline Index value_dim(const Layer& layer) { return layer.value_dim.value_or(layer.head_dim); }

/// A valid layer, with what is derived from it once.
struct CheckedLayer {
  /// Throws ArgumentError.
  explicit CheckedLayer(const Layer& layer);

  Layer spec;
  Rule rule;
  Rotation rotation;
};

}  // namespace sinkwell
