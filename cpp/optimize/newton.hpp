// Damped Newton's method in the feasible set. It is the only solver that verifies a maximum.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

/// Maximises H from `start`, which must be feasible. A step to a non-finite H is rejected.
///
/// The result is `converged` only if the next Newton step is negligible in standard errors, H is
/// strictly concave within the active constraints, and its curvature has stopped changing. The last
/// condition distinguishes a maximum from an asymptote. The solver stops early if it progresses too
/// slowly to reach `pruning_threshold`.
Optimum maximize_newton(const Contrast& contrast, const FeasibleSet& feasible_set,
                        const Vector& start, double pruning_threshold = -kInfinity);

/// A point of the profile of H: a short run of Newton's method with parameter j fixed at start[j].
/// Its value is a lower bound on the profile, whatever its status.
Optimum maximize_profile(const Contrast& contrast, FeasibleSet feasible_set, const Vector& start,
                         Index j);

/// The largest spacing of floating-point numbers at theta, in conditional standard errors. Rounding
/// inside H is equivalent to such a step, so this is also the noise in H.
double estimate_resolution(const Vector& theta, const Matrix& hessian);

}  // namespace rootn
