// Suprema of H that are approached as parameters tend to a limit at which the model is still valid.
//
// Only the parameters in `FeasibleSet::has_limit` qualify, and each stays finite:
// - A scale, such as the degrees of freedom of a t distribution, is set to 1e15 or its
//   inverse, where H equals its limit to rounding error.
// - Coefficients, such as those of a logit, diverge together along a direction in which H has no
//   curvature. They stay at a point where H is within the solver's tolerance of its supremum.
#pragma once

#include <functional>

#include "contrast/contrast.hpp"

namespace rootn {

/// The parameters that are at a limit.
struct Limits {
  Flags is_fixed;     // (p)  a smallest set of parameters without which the maximum is regular
  Flags is_at_limit;  // (p)  those, and the parameters that diverge with them
  Matrix
      directions;  // (p, p)  column j: for a fixed coefficient j, the direction with no curvature
};

/// Classifies the parameters at theta. None unless H is strictly concave in the other directions.
std::optional<Limits> classify_limits(const Contrast& contrast, const FeasibleSet& feasible_set,
                                      const Vector& theta, const Matrix& hessian);

/// Maximises H in a feasible set from a start, and verifies only regular maxima.
using RegularSolver = std::function<Optimum(const FeasibleSet&, const Vector& start)>;

/// Calls `solve`, and completes a run that fails because it approaches a limit. The result is then
/// `converged`, with `is_limit` set. It remains a failure if only diverging coefficients are left,
/// as under complete separation.
Optimum maximize_with_limits(const Contrast& contrast, const FeasibleSet& feasible_set,
                             const Vector& start, double pruning_threshold,
                             const RegularSolver& solve);

}  // namespace rootn
