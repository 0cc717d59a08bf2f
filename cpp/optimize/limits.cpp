#include "optimize/limits.hpp"

#include "base/linear_algebra.hpp"
#include "optimize/quadratic_model.hpp"

namespace rootn {
namespace {

struct LimitOptions {
  /// Stands for an infinite scale. These scales are dimensionless, and their effect on each term of
  /// H is of the order of the inverse.
  double scale_limit = 1e15;
  /// The factor between the values at which H is tested on the way back from that limit.
  double scale_stride = 30;

  /// The length of a step that tests the quadratic model, in standard errors. The model holds over
  /// it at a regular maximum. Near a limit the same step changes a logit by more than 10.
  double probe_length = 0.01;
  /// The error of the model over that step, relative to its quadratic term, that marks a limit.
  double max_model_error = 0.5;
  /// With more coefficients, one step along all directions at once is tested first. It may have
  /// this error, which is small so that one direction's error still shows in it.
  Index max_separate_tests = 16;
  double max_joint_error = 0.01;
  /// A smaller pivot may be the rounding error of a direction with no curvature.
  double min_joint_pivot = 1e-8;
  /// A smaller curvature, relative to that of the coefficient alone, is rounding error.
  double min_relative_curvature = 1e-15;
  /// A parameter diverges too if a direction with no curvature multiplies its variance by this.
  double min_variance_ratio = 100;

  /// Smaller changes of H count as 0. The second term allows for rounding, relative to |H|.
  double tolerance = 1e-8, relative_noise = 1e-13;
  /// The largest derivative of H with respect to the logarithm of a coefficient at a limit.
  double max_log_derivative = 1e-4;
  /// A decrease of H that marks the end of the plateau on the way back from a limit.
  double min_decrease = 1e-3;
  /// The times that the distance to 0 is halved on that way. It covers coefficients up to 1e9.
  int max_halvings = 30;
  /// Each round moves parameters to a limit or back from one. Few runs need more than 3.
  int max_rounds = 8;
};
constexpr LimitOptions kLimitOptions;

Flags find_scales_at_limit(const FeasibleSet& feasible_set, const Vector& theta) {
  return feasible_set.has_limit && feasible_set.is_scale &&
         (theta.array().abs() >= kLimitOptions.scale_limit ||
          theta.array().abs() <= 1 / kLimitOptions.scale_limit);
}

FeasibleSet fix_parameters(FeasibleSet feasible_set, const Flags& is_fixed, const Vector& theta) {
  for (Index j = 0; j < theta.size(); ++j)
    if (is_fixed[j]) feasible_set.lower[j] = feasible_set.upper[j] = theta[j];
  return feasible_set;
}

/// The highest point found so far, from which it tests moves toward and away from the limits.
class LimitSearch {
 public:
  LimitSearch(const Contrast& contrast, const FeasibleSet& feasible_set, const Optimum& run)
      : contrast_(contrast),
        feasible_set_(feasible_set),
        tolerance_(kLimitOptions.tolerance + kLimitOptions.relative_noise * std::abs(run.value)),
        theta_(run.theta),
        value_(run.value) {}

  const Vector& get_theta() const { return theta_; }

  /// Whether H decreased on the way back from some limit, which distinguishes it from a ridge.
  bool has_decrease() const { return has_decrease_; }

  /// Moves each scale to its nearer limit, unless H is lower there.
  void move_scales_to_limits() {
    for (Index j = 0; j < theta_.size(); ++j) {
      if (!feasible_set_.has_limit[j] || !feasible_set_.is_scale[j]) continue;
      Vector theta = theta_;
      theta[j] = std::copysign(
          std::abs(theta[j]) > 1 ? kLimitOptions.scale_limit : 1 / kLimitOptions.scale_limit,
          theta[j]);
      if (const double value = evaluate(theta); value > value_ - tolerance_)
        theta_ = std::move(theta), value_ = value;
    }
  }

  /// Moves scale j back from its limit. Returns whether that increased H.
  bool move_scale_back(Index j) {
    const double factor = std::pow(kLimitOptions.scale_stride, std::abs(theta_[j]) > 1 ? -1 : 1);
    return scan(2 * std::log(kLimitOptions.scale_limit) / std::log(kLimitOptions.scale_stride),
                [&](Vector& theta) { theta[j] *= factor; });
  }

  /// Removes ever more of `displacement` from theta. Returns whether that increased H.
  bool move_coefficients_back(Vector displacement) {
    return scan(kLimitOptions.max_halvings, [&](Vector& theta) { theta -= displacement /= 2; });
  }

  /// Adds `displacement` to theta, and so doubles it. Returns whether that increased H.
  bool move_coefficients_out(Vector displacement) {
    return accept_increase(theta_ + displacement, evaluate(theta_ + displacement));
  }

 private:
  double evaluate(const Vector& theta) const {
    return compute_feasible_value(contrast_, feasible_set_, theta);
  }

  bool accept_increase(const Vector& theta, double value) {
    if (!(value > value_ + tolerance_)) return false;
    theta_ = theta, value_ = value;
    return true;
  }

  /// Applies `advance` until H decreases, and keeps the highest point.
  bool scan(int max_steps, const std::function<void(Vector&)>& advance) {
    bool has_increase = false;
    for (Vector theta = theta_; max_steps-- > 0;) {
      advance(theta);
      const double value = evaluate(theta);
      has_increase |= accept_increase(theta, value);
      if (value < value_ - kLimitOptions.min_decrease) {
        has_decrease_ = true;
        break;
      }
    }
    return has_increase;
  }

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const double tolerance_;
  Vector theta_;
  double value_;
  bool has_decrease_ = false;
};

/// Whether H has the given curvature along a direction from theta, on each feasible side.
bool is_quadratic(const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& theta,
                  double value, const Vector& gradient, const Vector& direction, double curvature,
                  double max_error = kLimitOptions.max_model_error) {
  const double length = kLimitOptions.probe_length / std::sqrt(std::abs(curvature));
  const double decrease = curvature * length * length / 2;
  const Vector step = length * direction;
  if (!step.allFinite()) return false;
  for (const double sign : {1, -1}) {
    const Vector point = theta + sign * step;
    if (!feasible_set.contains(point)) continue;
    const double error =
        contrast.compute_value(point) - (value + sign * gradient.dot(step) - decrease);
    if (!(std::abs(error) < max_error * std::abs(decrease))) return false;
  }
  return true;
}

/// Whether H is quadratic along a sum of conjugate directions, one for each parameter.
bool is_jointly_quadratic(const Contrast& contrast, const FeasibleSet& feasible_set,
                          const Vector& theta, double value, const Vector& gradient,
                          const Matrix& J) {
  const Cholesky factor(J);
  if (!(factor.get_min_pivot() > kLimitOptions.min_joint_pivot)) return false;
  const Vector direction =
      factor.solve(multiply_vector(factor.get_factor(), Vector::Ones(theta.size())));
  const Vector step = kLimitOptions.probe_length / std::sqrt(theta.size()) * direction;
  return feasible_set.contains(theta + step) && feasible_set.contains(theta - step) &&
         is_quadratic(contrast, feasible_set, theta, value, gradient, direction, theta.size(),
                      kLimitOptions.max_joint_error);
}

/// Sets the derivatives of fixed parameters to 0, since they need not be finite or accurate.
void zero_derivatives(const Flags& is_fixed, Vector& gradient, Matrix& hessian) {
  for (Index j = 0; j < gradient.size(); ++j)
    if (is_fixed[j]) gradient[j] = 0, hessian.row(j).setZero(), hessian.col(j).setZero();
}

}  // namespace

std::optional<Limits> classify_limits(const Contrast& contrast, const FeasibleSet& feasible_set,
                                      const Vector& theta, const Matrix& hessian) {
  const Index p = theta.size();
  Limits limits{.is_fixed = find_scales_at_limit(feasible_set, theta),
                .is_at_limit = {},
                .directions = Matrix::Zero(p, p)};
  const Flags is_inactive = feasible_set.find_bounds_reached(theta) || limits.is_fixed;
  const Flags is_coefficient = feasible_set.has_limit && !feasible_set.is_scale && !is_inactive;
  Vector gradient;
  const double value = contrast.compute_gradient(theta, gradient);
  Matrix J = -hessian;
  zero_derivatives(is_inactive, gradient, J);
  limits.is_at_limit = limits.is_fixed;
  if (is_coefficient.count() > kLimitOptions.max_separate_tests &&
      is_jointly_quadratic(contrast, feasible_set, theta, value, gradient, J))
    return limits;

  const ActiveSet active_set{is_inactive || is_coefficient,
                             feasible_set.compute_slack(theta).array() <= 0};
  const Matrix Z = active_set.compute_null_space(feasible_set.A);
  const Cholesky factor(transform_congruent(J, Z));
  if (!(factor.get_min_pivot() > 0)) return std::nullopt;
  // The covariance of the parameters that are known to be regular.
  Matrix C = transform_congruent(factor.compute_inverse(), Z.transpose());

  // The direction in which coefficient j moves by 1 and the regular parameters keep H maximal.
  const auto compute_direction = [&](Index j) {
    Vector direction = -multiply_vector(C, J.col(j));
    direction[j] = 1;
    const double curvature = compute_quadratic_form(J, direction);
    const double min_curvature = kLimitOptions.min_relative_curvature * std::abs(J(j, j));
    return std::pair(direction, std::abs(curvature) > min_curvature ? curvature : min_curvature);
  };
  // Gaussian elimination, which skips each coefficient whose pivot does not describe H.
  for (Index j = 0; j < p; ++j) {
    if (!is_coefficient[j]) continue;
    const auto [direction, curvature] = compute_direction(j);
    limits.is_fixed[j] =
        !is_quadratic(contrast, feasible_set, theta, value, gradient, direction, curvature);
    if (limits.is_fixed[j]) continue;
    if (curvature < 0) return std::nullopt;
    for (Index k = 0; k < p; ++k) C.col(k) += direction[k] / curvature * direction;
  }
  limits.is_at_limit = limits.is_fixed;
  for (Index j = 0; j < p; ++j) {
    if (!is_coefficient[j] || !limits.is_fixed[j]) continue;
    const auto [direction, curvature] = compute_direction(j);
    for (Index k = 0; k < p; ++k) {
      if (k != j && !(direction[k] * direction[k] >
                      kLimitOptions.min_variance_ratio * std::abs(curvature) * C(k, k) + 1e-300))
        continue;
      if (!is_coefficient[k]) return std::nullopt;
      limits.is_at_limit[k] = true;
      limits.directions(k, j) = direction[k];
    }
  }
  return limits;
}

Optimum maximize_with_limits(const Contrast& contrast, const FeasibleSet& feasible_set,
                             const Vector& start, double pruning_threshold,
                             const RegularSolver& solve) {
  const Flags is_free = feasible_set.lower.array() < feasible_set.upper.array();
  Flags is_fixed = find_scales_at_limit(feasible_set, start) && is_free;
  Optimum run, failure;
  Vector theta = start, gradient;
  for (int round = 0; round < kLimitOptions.max_rounds; ++round) {
    run = solve(fix_parameters(feasible_set, is_fixed, theta), theta);
    if (run.is_converged() && !is_fixed.any()) return run;
    if (run.status == Status::no_start || run.status == Status::degenerate) return run;
    if (!run.is_converged()) failure = run;
    if (run.value < pruning_threshold - 1 && !run.is_converged()) return run;

    LimitSearch search(contrast, feasible_set, run);
    if (!run.is_converged()) search.move_scales_to_limits();
    theta = search.get_theta();
    const Flags scales = find_scales_at_limit(feasible_set, theta) && is_free;
    if ((scales && !is_fixed).any()) {
      is_fixed = scales;
      continue;
    }

    run.value = contrast.compute_hessian(theta, gradient, run.hessian);
    const std::optional<Limits> limits =
        classify_limits(contrast, feasible_set, theta, run.hessian);
    bool has_moved = false, is_stationary = true;
    for (Index j = 0; j < theta.size(); ++j)
      if (scales[j]) has_moved |= search.move_scale_back(j);
    const Flags coefficients = (limits ? limits->is_fixed : scales) && !scales;
    if (coefficients.any() && !has_moved) {
      const Vector displacement = multiply_vector(limits->directions, theta);
      has_moved =
          search.move_coefficients_out(displacement) || search.move_coefficients_back(displacement);
      for (Index j = 0; j < theta.size() && !has_moved; ++j) {
        if (!coefficients[j]) continue;
        const Vector part = theta[j] * limits->directions.col(j);
        has_moved = coefficients.count() > 1 && search.move_coefficients_back(part);
        is_stationary &= std::abs(part.dot(Vector(limits->is_at_limit.select(gradient, 0)))) <
                         kLimitOptions.max_log_derivative;
      }
    }
    if (has_moved) {
      theta = search.get_theta();
      is_fixed = find_scales_at_limit(feasible_set, theta) && is_free;
      continue;
    }
    if (!limits || !search.has_decrease()) break;
    if (coefficients.any() && (limits->is_at_limit || !is_free).all()) break;
    if (run.is_converged() && is_stationary) {
      zero_derivatives(scales, gradient, run.hessian);
      run.is_limit = true;
      return run;
    }
    const Flags next_fixed = is_stationary ? Flags(scales || coefficients) : scales;
    if ((next_fixed == is_fixed).all()) break;
    is_fixed = next_fixed;
  }
  if (failure.status != Status::no_start) return failure;
  run.status = Status::stalled;
  run.failed_parameter_mask = is_fixed;
  return run;
}

}  // namespace rootn
