// The global maximum of any contrast.
#pragma once

#include "contrast/contrast.hpp"
#include "optimize/ranking.hpp"

namespace rootn {

/// The maxima of a subsample that could be the best on the full data. A log-likelihood ratio of 20
/// is far beyond sampling error.
inline constexpr CandidateOptions kSubsampleCandidates{.max_gap = 20};

/// Whether an evaluation is cheap enough for precautions, such as a second search.
bool is_cheap(const Contrast& contrast);

/// A verified maximum in canonical form, with the value and the Hessian at that point.
Optimum canonicalize_maximum(const Contrast& contrast, const FeasibleSet& feasible_set,
                             Optimum maximum);

/// The multistart search that needs no knowledge of the model: Newton's method from the generic
/// initial points, on subsamples first if the contrast offers them.
Optimum search_generic(const Contrast& contrast, const FeasibleSet& feasible_set);

/// The canonical maximum reached from `start`, or by a multistart search if that fails. `start` may
/// be empty, or hold NaN for values that are to be found. The cause of a failure is verified.
Optimum maximize(const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& start);

}  // namespace rootn
