// The tolerances and budgets of Newton's method.
#pragma once

#include "optimize/line_search.hpp"

namespace rootn {

/// Increases are in units of H: an increase of d^2 / 2 is a distance of d standard errors.
struct NewtonOptions {
  // Convergence

  /// A step of about 1e-6 standard errors.
  double convergence_increase = 1e-12;
  /// Below this, rounding may stop progress. The solver has then converged unless the predicted
  /// increase still falls by that ratio in each iteration.
  double rounding_increase = 1e-7, min_convergence_ratio = 0.1;
  /// The rounding error of H, relative to |H|.
  double relative_noise = 1e-14;
  /// At a kink no step succeeds, although the model on either side predicts up to this increase.
  double max_kink_increase = 0.1;
  /// A parameter this many standard errors from a bound is reported as on it.
  double bound_tolerance = 1e-7;

  // Budgets

  /// A regular problem needs under 30 iterations, and a narrow curved ridge a few hundred.
  int max_iterations = 300;
  /// A point of a profile starts close to its maximum.
  int max_profile_iterations = 40;
  /// The solver stops after this many consecutive iterations that increase H by less than that.
  int max_stalled_iterations = 25;
  double min_progress = 1e-9;
  /// The iterations over which progress is averaged to predict whether the run can still win.
  int progress_check_interval = 6;

  // Steps

  /// Each trial has 4 times the damping of the last. `max_damping` ends the search before the
  /// trials run out, since no step then changes a parameter.
  LineSearchOptions line_search{.contraction = 0.25, .max_trials = 60, .min_increase_ratio = 0.01};
  double max_damping = 1e15;
  /// A step that achieves this fraction of its prediction divides the damping by that factor.
  double good_increase_ratio = 0.5, damping_reduction = 10;
  /// The model is reliable up to this increase, so the derivatives are computed without first
  /// testing the value.
  double trusted_increase = 1;
  /// H may decrease by this over a step whose predicted increase is too small to measure.
  double max_unmeasurable_decrease = 1e-5;
  /// Where H is exponential, as in a scale that is far too small, Newton steps are too short. A
  /// step is doubled while it predicts at least the first increase, and exceeds that by this ratio.
  double min_extension_increase = 10, min_extension_ratio = 1.15;
  /// A weaker negative curvature at a stationary point is rounding error, not a saddle.
  double min_saddle_curvature = 1e-6;

  // Diagnosis

  /// An iteration that increases H by less than this is on a plateau.
  double plateau_increase = 1e-3;
  /// A parameter that changes by this fraction of its size on a plateau is diverging.
  double min_divergence = 0.25;
  /// H is flat if it decreases by less than this over one standard error, where 0.5 is expected.
  double min_probe_decrease = 1e-6;
  /// With a smaller pivot the curvature may be rounding error, so values of H must confirm it.
  double min_trusted_pivot = 1e-8;
  /// A failure is `singular` only if no curvature is more negative than this.
  double max_singular_curvature = 1e-4;
  /// A smaller standard error, relative to the parameter, spans under 40 floating-point numbers.
  double min_relative_error = 4e-15;
  /// H does not depend on a scale whose standard error is this multiple of its size.
  double max_relative_error = 1e5;
  /// Beyond this magnitude, or its inverse for a scale, the Hessian is about to overflow.
  double max_magnitude = 1e100;
};

inline constexpr NewtonOptions kNewtonOptions;

}  // namespace rootn
