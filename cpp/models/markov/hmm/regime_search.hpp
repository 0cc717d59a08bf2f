// The search for regime models that have no EM algorithm: BFGS, polished by Newton's method.
#pragma once

#include <functional>

#include "contrast/contrast.hpp"

namespace rootn::hmm {

/// Searches `subsample` from generate_start(0), generate_start(1), ... and refines the best runs on
/// `full_data`. The two are the same object unless the data are long.
Optimum search_regimes(const Contrast& full_data, const Contrast& subsample,
                       const FeasibleSet& feasible_set, int regime_count,
                       const std::function<Vector(int)>& generate_start);

}  // namespace rootn::hmm
