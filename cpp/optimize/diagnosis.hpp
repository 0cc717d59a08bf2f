// Checks the cause of a failed search along the profile of H: its maximum over the other
// parameters, as a function of one parameter.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

/// Newton's method infers `unbounded`, `at_infinity` and `singular` from its own iterates. This
/// returns such a status only for the parameters whose profiles confirm it, and otherwise
/// `stalled`. If a profile leads to a higher point, the search continues there and may converge.
Optimum verify_failure(const Contrast& contrast, const FeasibleSet& feasible_set, Optimum failure);

}  // namespace rootn
