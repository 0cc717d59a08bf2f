// BFGS, which approaches a maximum quickly where a Hessian costs as much as many gradients.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

struct BfgsStopping {
  /// The predicted increase of H at which Newton's method takes over: about 0.05 standard errors.
  double convergence_increase = 1e-3;
  /// Recent increases must be small too, since the prediction can be far too low on a ridge. The
  /// weight of each falls by this factor in every iteration.
  double recent_increase_decay = 0.5;
  /// They may be this multiple of `convergence_increase`.
  double max_recent_ratio = 10;
};

/// Starts from the exact curvature at `start`, and works in unbounded coordinates. It verifies
/// nothing: the status is `stalled` or `no_start`. It stops early if it progresses too slowly to
/// reach `pruning_threshold`.
Optimum maximize_bfgs(const Contrast& contrast, const FeasibleSet& feasible_set,
                      const Vector& start, double pruning_threshold,
                      const BfgsStopping& stopping = {});

/// The BFGS update of the inverse Hessian of a function to be minimised, after `step` changed its
/// gradient by `gradient_change`. If that shows no positive curvature, it only returns false.
bool update_inverse_hessian(Matrix& inverse, const Vector& step, const Vector& gradient_change);

}  // namespace rootn
