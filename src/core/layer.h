#pragma once

#include "core/outliers.h"
#include "core/range.h"
#include "core/rotation.h"
#include "core/rule.h"
#include "sinkwell/layer.h"

namespace sinkwell {

inline Index value_dim(const Layer& layer) { return layer.value_dim.value_or(layer.head_dim); }

/// What decides which keys a layer keeps: its own rule, or with recall that of full attention.
inline Rule keeping_rule(const Layer& layer) {
  return layer.recall ? Rule(layer.sink_tokens, std::nullopt, std::nullopt, 0) : Rule(layer);
}

/// A valid layer, with what is derived from it once.
struct CheckedLayer {
  /// Throws ArgumentError.
  explicit CheckedLayer(const Layer& layer);

  Layer spec;
  Rule rule;
  /// `keeping_rule`, which has the same grid.
  Rule keeping;
  Rotation rotation;
  OutlierFormat outliers;
};

}  // namespace sinkwell
