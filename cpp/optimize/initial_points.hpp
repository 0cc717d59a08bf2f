// Initial points for parameters whose units and signs are unknown.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

/// The initial point with this index: a pattern of signs and magnitudes, improved by a coordinate
/// search over powers of ten. Parameters with a feasible value in `guess` take that value.
Vector generate_initial_point(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& guess, int index);

}  // namespace rootn
