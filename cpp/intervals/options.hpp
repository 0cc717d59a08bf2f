// The tolerances and budgets of confidence intervals.
#pragma once

namespace rootn {

struct ProfileOptions {
  /// The search stops this close to the critical value. A secant step then gains 3 more digits.
  double root_tolerance = 3e-4;
  /// A regular endpoint needs 4 points, and an infinite one about 15.
  int max_points = 40;
  /// A regular point needs under 10 evaluations of H. This bounds the work on a ridge or a barrier.
  int max_evaluations_per_point = 200;
  /// A step to where H is undefined is halved until it is under `min_progress` of its length.
  int max_step_halvings = 14;
  /// The penalty's width over the step. A narrow penalty on a nonlinear function is a curved ridge.
  double parameter_width = 1e-3, function_width = 0.05;
  /// The step that sets the width is at least this fraction of a standard error, for conditioning.
  double min_width_step = 0.04;
  /// Until the endpoint is bracketed, each step multiplies the distance by at most this.
  double max_growth = 4;
  /// On a log scale, a longer step starts Newton's method too far from the profile.
  double max_log_step = 4;
  /// An endpoint is infinite beyond this many standard errors, or this distance on a log scale.
  double max_distance = 1e7, max_log_distance = 35;
  /// A step that achieves a smaller fraction of its length has reached the end of the range.
  double min_progress = 1e-4;
  /// A bracket this narrow, relative to the distance, contains a discontinuity.
  double min_bracket = 1e-4;
  /// The profile has reached its asymptote if a full step closes less of the remaining gap.
  double min_gap_reduction = 1e-3;
  /// The most that H's gradient may add to an approximation's maximum. That is right to a tenth.
  double max_approximation_error = 0.01;
};

struct ModifiedRootOptions {
  /// A larger correction means that the expansion behind r* has failed.
  double max_correction = 2;
  /// Below this root, the correction is a ratio of rounding errors.
  double min_root = 0.02;
  /// The scores must span every direction: their variance, relative to the information.
  double min_score_variance = 1e-8;
  /// The quadrature uses the trapezoid rule if the integrand changes by less than the first
  /// fraction, and the Lobatto rule, of degree 7, if Simpson's agrees to the second.
  double trapezoid_tolerance = 0.02, simpson_tolerance = 0.01;
  int max_bisections = 3;
};

struct UnitRootOptions {
  /// A tail probability of 2.5% then has a simulation error of 0.17%.
  int path_count = 8192;
  /// The quantiles are then within about 0.03 of those in continuous time.
  int step_count = 128;
  /// Well under the simulation error of a quantile, which is not smooth on a finer scale.
  double root_tolerance = 5e-3;
  /// A quantile with fewer paths beyond it is extrapolated with a normal tail.
  int min_tail_count = 32;
  /// The range of c = rate * span. Above it the root's mean is under 0.12.
  double min_reversion = -8, max_reversion = 300;
  /// The nodes are this far apart in asinh(c / 2).
  double node_spacing = 0.2;
  /// A function is calibrated if the drift's level and slope explain this share of its variance.
  double min_variance_share = 0.5;
  /// Below this, 1 minus the squared correlation of the level and the slope counts as 0.
  double min_independence = 1e-9;
};

struct IntervalOptions {
  /// Wald endpoints are accepted if the root of the likelihood ratio confirms them to this.
  double wald_tolerance = 0.05;
  /// Estimating p parameters shifts the root by about p / sqrt(n), which must be under this.
  double max_nuisance_shift = 0.1;
  /// Above this cost of H, two evaluations check all parameters at once.
  double joint_check_cost = 1e6;
  /// The operations for the intervals of all parameters: about 0.3 s.
  double max_work = 2e9;
  /// The operations for the interval of one function: about 5 ms, if Wald intervals are accurate.
  double max_optional_work = 3e7;
  /// The Hessians that one interval typically needs.
  double hessians_per_interval = 30;
  /// Newton's method converges only linearly along a coefficient that diverges.
  double hessians_per_interval_at_limit = 600;
  /// The assumed cost of a function that is called through Python.
  double callback_cost = 3e5;
  /// r* needs the score of every term. With more terms it is not worth their cost.
  double max_score_entries = 5e4;
  /// Nor is it if the profiles need over this many operations, about 5 ms, and the nuisance shift
  /// is under the second number. The coverage of the plain profile is then within 1% of its level.
  double max_modified_work = 2e7, max_unmodified_shift = 0.29;
  /// A scale at an infinite limit is replaced by a value at which H is lower by less than this.
  double limit_tolerance = 1e-3;
};

inline constexpr ProfileOptions kProfileOptions;
inline constexpr ModifiedRootOptions kModifiedRootOptions;
inline constexpr UnitRootOptions kUnitRootOptions;
inline constexpr IntervalOptions kIntervalOptions;

}  // namespace rootn
