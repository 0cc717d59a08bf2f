#include "optimize/newton.hpp"

#include <utility>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/limits.hpp"
#include "optimize/newton_options.hpp"
#include "optimize/quadratic_model.hpp"
#include "optimize/whitening.hpp"

namespace rootn {
namespace {

/// A run follows a collapse if this many consecutive iterations increase H by that much and end at
/// a degenerate point. Following it to the end of the floating-point range would take hundreds.
constexpr int kMaxCollapsingIterations = 3;
constexpr double kMinCollapseIncrease = 0.5;

class DampedNewtonSolver {
 public:
  DampedNewtonSolver(const Contrast& contrast, const FeasibleSet& feasible_set,
                     bool is_profile = false)
      : contrast_(contrast), feasible_set_(feasible_set), is_profile_(is_profile) {}

  Optimum maximize(const Vector& start, double pruning_threshold) {
    if (!evaluate_derivatives(start, current_)) return {.theta = start};
    double previous_prediction = kInfinity, checkpoint_value = current_.value;
    int collapsing_count = 0;
    const int max_iterations =
        is_profile_ ? kOptions.max_profile_iterations : kOptions.max_iterations;
    for (int iteration = 0, stalled_count = 0; iteration < max_iterations; ++iteration) {
      check_interrupt();
      resolution_ = estimate_resolution(current_.theta, current_.hessian);
      previous_model_ = model_;
      model_.update(feasible_set_, current_.theta, current_.gradient, current_.hessian);
      const std::optional<Step> full_step = model_.maximize(0);
      const double prediction = full_step ? full_step->predicted_increase : kInfinity;
      const bool is_stationary =
          prediction < kOptions.convergence_increase ||
          (prediction < kOptions.rounding_increase + 10 * resolution_ * resolution_ &&
           prediction > kOptions.min_convergence_ratio * previous_prediction);
      if (is_stationary && iteration && model_.has_same_curvature(previous_model_, last_step_)) {
        if (contrast_.has_exact_derivatives()) return verify_maximum(*full_step);
        if (auto result = probe_principal_axes(*full_step, true)) return *result;
        continue;
      }
      previous_prediction = prediction;

      if (const int interval = kOptions.progress_check_interval; iteration % interval == 0) {
        const double progress = current_.value - std::exchange(checkpoint_value, current_.value);
        const double max_increase =
            kOptions.plateau_increase + kOptions.max_iterations / interval * progress;
        if (iteration > 2 * interval && !is_resolved()) return diagnose_failure(false);
        if (iteration > 2 * interval && pruning_threshold - current_.value > max_increase)
          return make_result(Status::stalled, !get_active_bounds());
      }

      const double previous_value = current_.value;
      if (!take_damped_step(full_step) && (full_step || !leave_saddle())) {
        const bool is_kink =
            prediction < kOptions.max_kink_increase && std::isfinite(trial_.value) && is_resolved();
        if (!is_kink) return diagnose_failure(prediction < kOptions.plateau_increase);
        if (auto result = probe_principal_axes({0 * full_step->u, 0, full_step->min_pivot}))
          return *result;
        continue;
      }
      const double increase = current_.value - previous_value;
      const bool is_collapsing =
          increase > kMinCollapseIncrease && contrast_.is_degenerate(current_.theta);
      collapsing_count = is_collapsing ? collapsing_count + 1 : 0;
      if (collapsing_count == kMaxCollapsingIterations) return make_result(Status::degenerate, {});
      if (increase > 10 * kOptions.plateau_increase) plateau_start_.resize(0);
      if (increase < kOptions.plateau_increase && !plateau_start_.size())
        plateau_start_ = trial_.theta;
      stalled_count = increase < kOptions.min_progress + estimate_noise() ? stalled_count + 1 : 0;
      if (stalled_count > kOptions.max_stalled_iterations) break;
    }
    return diagnose_failure(true);
  }

 private:
  static constexpr const NewtonOptions& kOptions = kNewtonOptions;

  struct Point {
    Vector theta, gradient;
    Matrix hessian;
    double value;
  };

  double estimate_noise() const { return kOptions.relative_noise * std::abs(current_.value); }
  const Flags& get_active_bounds() const { return model_.get_active_set().bounds; }

  double evaluate_value(const Vector& theta) const {
    return compute_feasible_value(contrast_, feasible_set_, theta);
  }

  /// Returns whether H and its derivatives are finite at theta.
  bool evaluate_derivatives(const Vector& theta, Point& point) const {
    point.theta = theta;
    point.value = contrast_.compute_hessian(theta, point.gradient, point.hessian);
    for (Index j = 0; j < theta.size(); ++j) {
      // A parameter at an active bound needs no derivatives, and may have none: sqrt(0).
      const double outward =
          theta[j] == feasible_set_.lower[j] ? -1 : theta[j] == feasible_set_.upper[j];
      const bool is_active = feasible_set_.is_fixed(j) || outward * point.gradient[j] > 0;
      if (!is_active || std::isfinite(point.gradient[j] + point.hessian(j, j))) continue;
      point.gradient[j] = outward;
      point.hessian.row(j).setZero();
      point.hessian.col(j).setZero();
    }
    if (!point.gradient.allFinite() || !point.hessian.allFinite()) point.value = kNaN;
    return std::isfinite(point.value);
  }

  /// Takes the least damped step that increases H enough, and adapts the damping for the next one.
  bool take_damped_step(const std::optional<Step>& full_step) {
    const bool starts_undamped =
        !damping_ || (full_step && full_step->predicted_increase < kOptions.trusted_increase);
    if (starts_undamped && full_step) last_pivot_ = full_step->min_pivot;
    // A damping far below the weakest curvature would not change the step.
    const double min_damping = std::clamp(0.1 * last_pivot_, 1e-12, 1e-2);
    const double base_damping =
        starts_undamped ? kOptions.line_search.contraction * std::max(damping_, min_damping)
                        : damping_;

    double damping = 0;
    std::optional<Step> step;
    const auto try_length = [&](double length) -> std::optional<Trial> {
      damping = starts_undamped && length == 1 ? 0 : base_damping / length;
      if (damping >= kOptions.max_damping) return std::nullopt;
      step = damping ? model_.maximize(damping) : full_step;
      if (!step) return Trial{};
      if (damping && step->predicted_increase < kOptions.convergence_increase + estimate_noise())
        return std::nullopt;
      return try_step(*step, !damping && step->predicted_increase < kOptions.trusted_increase);
    };
    trial_.value = kNaN;
    if (!search_line(kOptions.line_search, try_length,
                     [&] { return accept_step(step->predicted_increase); }))
      return false;

    const double ratio = (current_.value - trial_.value) / step->predicted_increase;
    const bool is_good = step->predicted_increase <= kOptions.rounding_increase ||
                         ratio > kOptions.good_increase_ratio;
    damping_ = is_good ? damping / kOptions.damping_reduction : damping;
    // Without a full step the weakest curvature is unknown, and a narrow ridge needs less damping.
    if (damping_ < (full_step ? 1e-3 * min_damping : 1e-14)) damping_ = 0;
    return true;
  }

  /// Evaluates H after the step, in `trial_`.
  Trial try_step(const Step& step, bool with_derivatives) {
    last_step_ = step.u;
    trial_.theta = model_.apply_step(last_step_);
    has_trial_derivatives_ = with_derivatives;
    if (!with_derivatives) {
      trial_.value = evaluate_value(trial_.theta);
    } else if (!evaluate_derivatives(trial_.theta, trial_)) {
      return {};
    }
    const double increase = trial_.value - current_.value;
    const double max_noise = 1e3 * estimate_noise() + 10 * resolution_;
    if (with_derivatives && step.predicted_increase < kOptions.rounding_increase + max_noise)
      return {increase + kOptions.max_unmeasurable_decrease + max_noise};
    return {increase, step.predicted_increase};
  }

  /// Moves to the trial point or beyond it, unless the derivatives there are not finite. `trial_`
  /// then holds the previous point.
  bool accept_step(double predicted_increase) {
    while (predicted_increase > kOptions.min_extension_increase &&
           trial_.value - current_.value > kOptions.min_extension_ratio * predicted_increase) {
      const Vector theta = model_.apply_step(2 * last_step_);
      const double value = evaluate_value(theta);
      if (!(value > trial_.value + 1)) break;
      last_step_ *= 2, trial_.theta = theta, trial_.value = value;
    }
    if (!has_trial_derivatives_ && !evaluate_derivatives(trial_.theta, trial_)) return false;
    std::swap(current_, trial_);
    return true;
  }

  /// Searches along the direction in which H curves upward most, in either sense.
  bool leave_saddle() {
    const std::pair<Vector, double> weakest = model_.find_weakest_direction();
    const double curvature = weakest.second;
    if (curvature > -kOptions.min_saddle_curvature) return false;
    const auto try_length = [&](double length) -> std::optional<Trial> {
      if (length * length <= kOptions.min_saddle_curvature) return std::nullopt;
      const Step step{length / std::sqrt(-curvature) * weakest.first, length * length / 2, 1};
      const Trial forward = try_step(step, false);
      if (forward.increase >= kOptions.line_search.min_increase_ratio * step.predicted_increase)
        return forward;
      return try_step({-step.u, step.predicted_increase, 1}, false);
    };
    return search_line(kOptions.line_search, try_length, [&] { return accept_step(0); });
  }

  /// The free parameters at the limits of floating-point precision or range.
  Flags find_unresolved_parameters() const {
    const Vector errors = model_.compute_conditional_errors();
    Flags result(errors.size());
    for (Index j = 0; j < errors.size(); ++j) {
      const double size = std::abs(current_.theta[j]);
      result[j] =
          !get_active_bounds()[j] &&
          (errors[j] < kOptions.min_relative_error * size || size > kOptions.max_magnitude ||
           (feasible_set_.is_scale[j] && size * kOptions.max_magnitude < 1));
    }
    return result;
  }
  bool is_resolved() const { return !find_unresolved_parameters().any(); }

  /// Where derivatives are unreliable, checks that H decreases one standard error away along each
  /// axis of the model. If H increases instead, it moves there and returns nothing.
  std::optional<Optimum> probe_principal_axes(const Step& final_step, bool is_smooth = false) {
    const Matrix axes = model_.compute_probe_steps(feasible_set_.clamp(0 * current_.theta));
    for (Index k = 0; k < 2 * axes.cols(); ++k) {
      const Vector u = (k % 2 ? 1 : -1) * axes.col(k / 2), theta = model_.apply_step(u);
      const double increase = evaluate_value(theta) - current_.value;
      if (increase > kOptions.plateau_increase && evaluate_derivatives(theta, trial_)) {
        last_step_ = u;
        std::swap(current_, trial_);
        return std::nullopt;
      }
      const bool is_truncated =
          (feasible_set_.find_bounds_reached(theta) && !get_active_bounds()).any();
      if (increase > -kOptions.min_probe_decrease && !is_truncated)
        return make_result(Status::at_infinity, u.array().abs() > 0.1 * u.cwiseAbs().maxCoeff());
      // Next to a plateau, H falls far faster than predicted on the other side.
      constexpr double kMaxModelError = 0.1;
      if (is_smooth && k % 2 == 0) {
        const Vector step = theta - current_.theta;
        const double predicted = compute_quadratic_form(current_.hessian, step) / 2;
        k += std::abs(increase / predicted - 1) < kMaxModelError;
      }
    }
    return verify_maximum(final_step);
  }

  /// Whether H decreases as predicted along the weakest direction. A straight step leaves a curved
  /// ridge, so if H decreases too much, its profile decides.
  bool confirm_weakest_curvature() const {
    const double distance = std::max(0.01, 10 * std::sqrt(resolution_));  // in standard errors
    const auto [direction, curvature] = model_.find_weakest_direction();
    const Vector u = distance / std::sqrt(curvature) * direction;
    const Vector forward = model_.apply_step(u), backward = model_.apply_step(-u);
    const auto compute_ratio = [&](double first, double second) {
      return (2 * current_.value - first - second) / (distance * distance);
    };
    const double ratio = compute_ratio(evaluate_value(forward), evaluate_value(backward));
    if (!(ratio >= 1.5) || is_profile_) return std::abs(ratio - 1) < 0.5;
    Index j;
    direction.cwiseAbs().maxCoeff(&j);
    const double profile_ratio =
        compute_ratio(maximize_profile(contrast_, feasible_set_, forward, j).value,
                      maximize_profile(contrast_, feasible_set_, backward, j).value);
    return std::abs(profile_ratio - 1) < 0.5;
  }

  Optimum verify_maximum(const Step& final_step) {
    if (!is_resolved()) return diagnose_failure(false);
    // Far out on a plateau, rounding can create a maximum in a scale on which H hardly depends.
    const Vector errors = model_.compute_conditional_errors();
    const Flags has_diverged =
        feasible_set_.is_scale && !get_active_bounds() &&
        errors.array() > kOptions.max_relative_error * current_.theta.array().abs();
    if (has_diverged.any()) return make_result(Status::at_infinity, has_diverged);
    if (final_step.min_pivot < kOptions.min_trusted_pivot && !confirm_weakest_curvature())
      return diagnose_failure(true);

    Vector& theta = current_.theta = model_.apply_step(final_step.u);
    for (Index j = 0; j < theta.size(); ++j)
      for (const double bound : {feasible_set_.lower[j], feasible_set_.upper[j]})
        if (std::abs(theta[j] - bound) < kOptions.bound_tolerance * errors[j] &&
            !get_active_bounds()[j] && !feasible_set_.is_scale[j])
          theta[j] = bound;
    return make_result(contrast_.is_degenerate(theta) ? Status::degenerate : Status::converged, {});
  }

  /// `is_on_plateau` says that H may have approached a finite limit.
  Optimum diagnose_failure(bool is_on_plateau) {
    if (contrast_.is_degenerate(current_.theta)) return make_result(Status::degenerate, {});
    if (!is_resolved()) return make_result(Status::unbounded, find_unresolved_parameters());
    Flags is_flat = model_.find_flat_parameters();
    if (plateau_start_.size()) {
      Flags is_diverging(is_flat.size()), is_vanishing(is_flat.size());
      for (Index j = 0; j < is_flat.size(); ++j) {
        const double last = current_.theta[j], first = plateau_start_[j];
        const bool has_changed =
            std::abs(last - first) >
                kOptions.min_divergence * std::max(std::abs(last), std::abs(first)) &&
            (is_flat[j] || !is_flat.any());
        is_vanishing[j] =
            has_changed && !feasible_set_.is_scale[j] && std::abs(last) < std::abs(first);
        is_diverging[j] = has_changed && !is_vanishing[j];
      }
      if (is_on_plateau && !is_diverging.any() && !is_flat.any()) is_flat = is_vanishing;
      // Rounding alone can move a parameter along a ridge, but it does not increase H.
      if (is_diverging.any() && (is_on_plateau || is_flat.any()) &&
          current_.value - evaluate_value(plateau_start_) >
              kOptions.min_progress + estimate_noise())
        return make_result(Status::at_infinity, is_diverging);
    }
    if (is_flat.any() && model_.find_weakest_direction().second > -kOptions.max_singular_curvature)
      return make_result(Status::singular, is_flat);
    return make_result(Status::stalled, !get_active_bounds());
  }

  Optimum make_result(Status status, Flags failed_parameter_mask) {
    return {status, std::move(current_.theta), current_.value, std::move(current_.hessian),
            std::move(failed_parameter_mask)};
  }

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const bool is_profile_;
  Point current_, trial_;
  bool has_trial_derivatives_ = false;
  QuadraticModel model_, previous_model_;
  Vector last_step_;
  Vector plateau_start_;  // the point at which H stopped increasing by much, or empty
  double damping_ = 0, last_pivot_ = 1, resolution_ = 0;
};

/// Continues a run that may have failed only because rounding made its Hessian singular.
Optimum retry_whitened(const Contrast& contrast, const FeasibleSet& feasible_set, Optimum run) {
  if (run.is_converged() || run.is_degenerate() || !run.has_hessian()) return run;
  const auto whitened = WhitenedContrast::create(contrast, feasible_set, run.theta, run.hessian);
  if (!whitened) return run;
  Optimum result = DampedNewtonSolver(*whitened, whitened->get_feasible_set())
                       .maximize(whitened->get_center(), -kInfinity);
  if (!result.is_converged()) return run;
  Vector gradient;
  result.theta = feasible_set.clamp(whitened->convert_to_parameters(result.theta));
  result.value = contrast.compute_hessian(result.theta, gradient, result.hessian);
  return result;
}

}  // namespace

Optimum maximize_newton(const Contrast& contrast, const FeasibleSet& feasible_set,
                        const Vector& start, double pruning_threshold) {
  const auto solve = [&](const FeasibleSet& subset, const Vector& theta) {
    Optimum run = DampedNewtonSolver(contrast, subset).maximize(theta, pruning_threshold);
    if (run.value > pruning_threshold) run = retry_whitened(contrast, subset, std::move(run));
    return run;
  };
  return feasible_set.has_limit.any()
             ? maximize_with_limits(contrast, feasible_set, start, pruning_threshold, solve)
             : solve(feasible_set, start);
}

Optimum maximize_profile(const Contrast& contrast, FeasibleSet feasible_set, const Vector& start,
                         Index j) {
  if (!feasible_set.contains(start)) return {.theta = start};
  feasible_set.lower[j] = feasible_set.upper[j] = start[j];
  feasible_set.is_scale[j] = false;
  return DampedNewtonSolver(contrast, feasible_set, true).maximize(start, -kInfinity);
}

double estimate_resolution(const Vector& theta, const Matrix& hessian) {
  double precision = 0;  // the largest parameter, in conditional standard errors
  for (Index j = 0; j < theta.size(); ++j)
    precision = std::max(precision, std::abs(theta[j]) * std::sqrt(std::abs(hessian(j, j))));
  return std::numeric_limits<double>::epsilon() *
         std::min(precision, 1 / kNewtonOptions.min_relative_error);
}

}  // namespace rootn
