#include "models/callable/callable_contrast.hpp"

#include "base/linear_algebra.hpp"
#include "contrast/delegating.hpp"
#include "optimize/bfgs.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/multistart.hpp"
#include "optimize/newton.hpp"

namespace rootn {
namespace {

struct CallableOptions {
  /// The step for differences of the gradient, in standard errors. Within this factor of it, both
  /// the truncation error and the rounding error are negligible.
  double gradient_step = 1e-3, gradient_step_tolerance = 10;
  /// The first such step, relative to the parameter. Each trial changes it by up to that factor.
  double initial_step = 1e-4, max_step_change = 100;
  /// Enough to correct the first step by 30 orders of magnitude.
  int max_step_trials = 16;
  /// A forward difference of H takes this fraction of a stencil's step: 1e-6 standard errors.
  double forward_step_fraction = 1e-4;
  /// Within this many standard errors of a computed Hessian, its change is negligible.
  double hessian_reuse_distance = 1e-4;
  /// If H decreases by more or less than this multiple of its prediction, the search is repeated.
  double max_probe_ratio = 20;
  /// The first run ends within that distance of its maximum, so that one Hessian verifies it.
  BfgsStopping precise{
      .convergence_increase = 2e-10, .recent_increase_decay = 0, .max_recent_ratio = 1e5};
  /// Later runs only need to be recognised as reaching the same maximum.
  BfgsStopping approximate{.recent_increase_decay = 0};
  /// The generic search's stopping rule. If this many starts do not meet it, that search takes
  /// over.
  MultistartOptions multistart{
      .max_starts = 8, .polish = {.margin = kInfinity}, .agreement = {.starts_per_optimum = 3}};
};
constexpr CallableOptions kCallableOptions;

/// Returns `function` with a cache of its last call, for use on one thread.
std::function<Vector(const Vector&)> cache_last_call(
    std::function<Vector(const Vector&)> function) {
  if (!function) return function;
  return [function, last_theta = Vector(), result = Vector()](const Vector& theta) mutable {
    if (!last_theta.size() || theta != last_theta) result = function(theta), last_theta = theta;
    return result;
  };
}

/// Remembers the last Hessian, and extrapolates from it to points that are very near.
class HessianCache final : public DelegatingContrast {
 public:
  explicit HessianCache(const Contrast& contrast)
      : DelegatingContrast(contrast), contrast_(contrast) {}

  double estimate_evaluation_cost() const override { return 0; }
  bool has_exact_derivatives() const override { return false; }
  double compute_value(const Vector& theta) const override {
    const double value = contrast_.compute_value(theta);
    if (!was_reused_) return value;
    // Newton's method now probes H one standard error away, where it should decrease by 1/2.
    const double predicted = -compute_quadratic_form(hessian_, theta - theta_) / 2;
    const double ratio = (value_ - value) / predicted, limit = kCallableOptions.max_probe_ratio;
    is_contradicted_ |=
        predicted > 0.1 && std::isfinite(ratio) && (ratio > limit || ratio * limit < 1);
    return value;
  }

  /// Whether H was far from quadratic around a Hessian that was reused, as at the maximum of -x^4.
  /// The reuse has then hidden that the curvature keeps changing.
  bool is_contradicted() const { return is_contradicted_; }

  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    bool is_near = theta_.size();
    for (Index j = 0; j < theta_.size(); ++j)
      is_near &=
          theta[j] == theta_[j] ||
          (hessian_(j, j) < 0 && std::abs(theta[j] - theta_[j]) * std::sqrt(-hessian_(j, j)) <
                                     kCallableOptions.hessian_reuse_distance);
    if (!is_near) value_ = contrast_.compute_hessian(theta_ = theta, gradient_, hessian_);
    was_reused_ = is_near;
    hessian = hessian_, gradient = gradient_;
    if (theta == theta_) return value_;
    gradient += multiply_vector(hessian_, theta - theta_);
    return compute_value(theta);
  }

 private:
  const Contrast& contrast_;
  mutable Vector theta_, gradient_;
  mutable Matrix hessian_;
  mutable double value_ = kNaN;
  mutable bool was_reused_ = false, is_contradicted_ = false;
};

}  // namespace

/// The derivatives for one run of BFGS. Each costs a number of calls proportional to p.
class CallableContrast::Approximation final : public DelegatingContrast {
 public:
  explicit Approximation(const CallableContrast& contrast)
      : DelegatingContrast(contrast), contrast_(contrast) {}

  double estimate_evaluation_cost() const override { return 0; }
  double compute_value(const Vector& theta) const override {
    return contrast_.compute_value(theta);
  }

  /// Without the user's gradient, only the diagonal. It also sets the steps for `compute_gradient`.
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    best_value_ = compute_value(theta);
    hessian.setZero(size(), size());
    if (!std::isfinite(best_value_)) return best_value_;
    if (contrast_.derivatives_.gradient) {
      gradient = contrast_.derivatives_.gradient(theta);
      hessian = contrast_.differentiate_gradient(theta, gradient, false);
    } else {
      const Stencil stencil = contrast_.choose_stencil(theta, best_value_);
      steps_ = kCallableOptions.forward_step_fraction * stencil.steps;
      gradient = stencil.first_derivatives, hessian.diagonal() = stencil.second_derivatives;
    }
    return best_value_;
  }

  /// The gradient is not computed where H is too low for a line search to accept the point.
  double compute_gradient(const Vector& theta, Vector& gradient) const override {
    const double value = compute_value(theta);
    gradient.setConstant(size(), kNaN);
    if (!(value >= best_value_)) return value;
    best_value_ = value;
    if (contrast_.derivatives_.gradient) {
      gradient = contrast_.derivatives_.gradient(theta);
      return value;
    }
    Vector point = theta;
    for (Index j = 0; j < size(); point[j] = theta[j], ++j) {
      point[j] += theta[j] + steps_[j] <= contrast_.upper_[j] ? steps_[j] : -steps_[j];
      gradient[j] = (compute_value(point) - value) / (point[j] - theta[j]);
    }
    return value;
  }

 private:
  const CallableContrast& contrast_;
  mutable Vector steps_;
  mutable double best_value_ = -kInfinity;
};

double CallableContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  if (!derivatives_.gradient) return Contrast::compute_gradient(theta, gradient);
  const double value = compute_value(theta);
  gradient = std::isfinite(value) ? derivatives_.gradient(theta) : Vector::Constant(size(), kNaN);
  return value;
}

double CallableContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                         Matrix& hessian) const {
  if (!derivatives_.gradient)
    return FiniteDifferenceContrast::compute_hessian(theta, gradient, hessian);
  const double value = compute_gradient(theta, gradient);
  if (!std::isfinite(value))
    hessian.setConstant(size(), size(), kNaN);
  else if (derivatives_.hessian)
    hessian = derivatives_.hessian(theta);
  else
    hessian = differentiate_gradient(theta, gradient, true);
  return value;
}

Matrix CallableContrast::differentiate_gradient(const Vector& theta, const Vector& gradient,
                                                bool is_central) const {
  const CallableOptions& options = kCallableOptions;
  Matrix hessian(size(), size());
  Vector point = theta;
  for (Index j = 0; j < size(); point[j] = theta[j], ++j) {
    const auto evaluate_at = [&](double x) {
      return (point[j] = x) == theta[j] ? gradient : derivatives_.gradient(point);
    };
    double step = options.initial_step * (theta[j] ? std::abs(theta[j]) : 1);
    double max_step = upper_[j] - lower_[j];
    for (int trial = 0; trial < options.max_step_trials; ++trial) {
      const double above = std::min(theta[j] + step, upper_[j]);
      const bool steps_down = is_central || above == theta[j];
      const double below = steps_down ? std::max(theta[j] - step, lower_[j]) : theta[j];
      hessian.col(j) = (evaluate_at(above) - evaluate_at(below)) / (above - below);
      const double ratio = step * std::sqrt(std::abs(hessian(j, j))) / options.gradient_step;
      const bool is_linear = std::abs(gradient[j]) * step > 1;
      if (!std::isfinite(ratio))
        max_step = step /= 10;
      else if (ratio > options.gradient_step_tolerance)
        max_step = step /= std::min(ratio, options.max_step_change);
      else if (ratio * options.gradient_step_tolerance < 1 && step < max_step && !is_linear)
        step = std::min(step * std::min(1 / ratio, options.max_step_change), max_step);
      else
        break;
    }
  }
  return (hessian + hessian.transpose()) / 2;
}

std::optional<Optimum> CallableContrast::maximize_directly(const FeasibleSet& feasible_set,
                                                           const Vector& start) const {
  DerivativeFunctions derivatives = derivatives_;
  derivatives.gradient = cache_last_call(derivatives.gradient);
  const auto compute_total = [this](const Vector& theta) {
    return Vector::Constant(1, compute_value(theta));
  };
  const CallableContrast cached(cache_last_call(compute_total), derivatives, lower_, upper_);
  const HessianCache cache(cached);
  const Vector guess = start.size() ? start : guess_parameters();
  Vector first_point;
  const auto generate = [&](int index) {
    Vector point =
        guess.hasNaN() ? generate_initial_point(*this, feasible_set, guess, index) : guess;
    return index ? point : first_point = point;
  };
  int run_count = 0;
  const auto solve = [&](const Vector& point, double pruning_threshold) {
    if (derivatives_.hessian) return maximize_newton(cache, feasible_set, point);
    return maximize_bfgs(Approximation(cached), feasible_set, point, pruning_threshold,
                         run_count++ ? kCallableOptions.approximate : kCallableOptions.precise);
  };
  MultistartOptions options = kCallableOptions.multistart;
  if (start.size()) options.max_starts = 1;
  Optimum best = run_multistart(cache, feasible_set, {generate}, {solve}, options).best;

  if (derivatives_.validate)
    best.is_converged() ? derivatives_.validate(best.theta, best.hessian)
                        : derivatives_.validate(first_point, Matrix());
  const bool has_agreement = start.size() || best.start_count < options.max_starts;
  if (!best.is_converged() || !has_agreement || cache.is_contradicted()) return std::nullopt;
  Vector gradient;
  best.value = cache.compute_hessian(best.theta, gradient, best.hessian);
  return best;
}

}  // namespace rootn
