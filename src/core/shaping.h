#pragma once

// How the encoders of every back end round a type that `Codec::clips`. No reader depends on it.
namespace sinkwell {

/// Queries tend to be large in the pairs of channels in which their keys are, so an error costs
/// most there. Each round moves the numbers that are about to be rounded against their error in
/// such pairs. A pair's gain is kShapingGain times how far its squared length exceeds the mean
/// pair's, in units of that mean.
inline constexpr int kShapingRounds = 2;
inline constexpr float kShapingGain = 0.1F;
inline constexpr float kMostShapingGain = 0.8F;

/// Clipping shrinks a row, so its scale is then fitted to keep its product with the given row. The
/// scale changes by at most this share.
inline constexpr float kMostFit = 0.1F;

}  // namespace sinkwell
