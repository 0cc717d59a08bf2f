// The range within which the recursions can run on doubles.
#pragma once

namespace rootn::hmm {

// Doubles are accurate while every predicted probability is 0 or above kMinSafeProbability.
// Densities are clamped to exp(kMinLogDensity) of the largest, which changes no result but keeps
// positive products from rounding to 0. Smaller transition probabilities than
// kMinTransitionProbability need extended exponents.
inline constexpr double kMinSafeProbability = 1e-130, kMinLogDensity = -345,
                        kMinTransitionProbability = 1e-40;

}  // namespace rootn::hmm
