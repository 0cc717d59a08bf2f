#include "intervals/profile.hpp"

#include <algorithm>
#include <utility>

#include "base/linear_algebra.hpp"
#include "intervals/options.hpp"
#include "optimize/newton.hpp"

namespace rootn {
namespace {

/// H - ((link(psi) - target) / width)^2 / 2. For any width its maximum lies exactly on the profile,
/// so moving the target traces the profile with no nonlinear constraint to solve.
class ProfilePenaltyContrast final : public Contrast {
 public:
  ProfilePenaltyContrast(const Contrast& base, const ParameterFunction& function, double target,
                         double width)
      : base_(base), function_(function), target_(target), width_(width) {}

  Index size() const override { return base_.size(); }
  double estimate_evaluation_cost() const override { return base_.estimate_evaluation_cost(); }

  double compute_value(const Vector& theta) const override {
    if (is_exhausted()) return kNaN;
    return base_.compute_value(theta) - compute_penalty(function_.compute_linked(theta));
  }

  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    if (is_exhausted()) return gradient.setZero(size()), hessian.setZero(size(), size()), kNaN;
    const double value = base_.compute_hessian(theta, gradient, hessian);
    const double linked = function_.compute_linked(theta, &first_, &second_);
    const double precision = 1 / (width_ * width_), multiplier = precision * (linked - target_);
    for (const Index j : function_.indices) {
      gradient[j] -= multiplier * first_[j];
      for (const Index k : function_.indices)
        hessian(j, k) -= multiplier * second_(j, k) + precision * first_[j] * first_[k];
    }
    return value - compute_penalty(linked);
  }

  double compute_penalty(double linked) const {
    return std::pow((linked - target_) / width_, 2) / 2;
  }

 private:
  bool is_exhausted() const {
    return ++evaluation_count_ > kProfileOptions.max_evaluations_per_point;
  }

  const Contrast& base_;
  const ParameterFunction& function_;
  double target_, width_;
  mutable int evaluation_count_ = 0;  // only one thread uses this contrast
  mutable Vector first_;
  mutable Matrix second_;
};

class EndpointSearch {
 public:
  EndpointSearch(const Contrast& contrast, const FeasibleSet& feasible_set, const Maximum& maximum,
                 const ParameterFunction& function, double z, int side,
                 const RootCorrection& correction, const Contrast* approximation)
      : contrast_(contrast),
        searched_(approximation ? approximation : &contrast),
        feasible_set_(feasible_set),
        maximum_(maximum),
        function_(function),
        z_(z),
        side_(side),
        correction_(correction) {
    Vector gradient;
    center_ = function.compute_linked(maximum.theta, &gradient);
    const double variance = compute_quadratic_form(maximum.inverse_hessian, gradient);
    const double robust_variance = compute_quadratic_form(maximum.get_covariance(), gradient);
    if (variance > 0 && robust_variance > 0) {
      inflation_ = std::sqrt(robust_variance / variance);
      scale_ = std::sqrt(robust_variance);
      tangent_ = multiply_vector(maximum.inverse_hessian, gradient) * (side / variance);
      for (Index j = 0; j < tangent_.size(); ++j)
        if (feasible_set.is_scale[j]) tangent_[j] /= maximum.theta[j];
    } else {
      scale_ = estimate_boundary_scale(gradient);
      tangent_.setZero(gradient.size());
    }
  }

  /// The endpoint's value of link(psi).
  double run() {
    if (!(scale_ > 0)) return center_;
    const bool is_log = !function_.link.is_identity();
    const double max_distance = is_log ? kOptions.max_log_distance : kOptions.max_distance * scale_;
    const double max_step = is_log ? kOptions.max_log_step : kInfinity;
    Point inner{maximum_.theta, 0, -z_, true}, outer{{}, kInfinity, kNaN, false}, previous = inner;
    double distance = std::min(z_ * scale_, max_step), previous_step = kInfinity;
    double previous_change = 0;
    bool has_reopened = false;
    for (int count = 0; count < kOptions.max_points; ++count) {
      const bool is_outer_nearer = outer.distance - distance < distance - inner.distance;
      const Point start = outer.is_converged && is_outer_nearer ? outer : inner;
      const Point point = solve(start, distance);
      const double slope = (point.excess - previous.excess) / (point.distance - previous.distance);
      double next = point.distance - point.excess / slope;
      if (std::abs(point.excess) < correction_.root_tolerance)
        return get_linked(std::abs(next - point.distance) < 0.01 * next ? next : point.distance);

      const double progress = point.distance - inner.distance;
      const bool has_progressed = progress > kOptions.min_progress * (distance - inner.distance);
      const bool is_open = std::isinf(outer.distance);
      if (point.excess < 0 && is_open) {
        if (!has_progressed && point.is_converged)
          return get_linked(std::max(point.distance, inner.distance));
        const double change = std::abs(point.excess - inner.excess);
        const bool is_flat = change < std::exchange(previous_change, change) && count > 1 &&
                             progress > 0.9 * std::min(inner.distance, max_step) &&
                             change < -kOptions.min_gap_reduction * point.excess;
        if (is_flat || point.distance > max_distance) return side_ * kInfinity;
      }
      if ((has_progressed || (point.excess > 0 && progress > 0)) &&
          point.distance < outer.distance) {
        (point.excess < 0 ? inner : outer) = point;
      } else {  // The solver did not reach the target, so the profile is not defined that far.
        outer = {{}, distance, kInfinity, false};
      }

      if (outer.distance - inner.distance <
          kOptions.min_bracket * std::max(inner.distance, std::min(scale_, max_step))) {
        // The outer point may be a lower local maximum, reached by a step that was too long.
        if (std::exchange(has_reopened, true) || !inner.distance) break;
        next = inner.distance * (1 + kOptions.function_width);
        outer = {{}, kInfinity, kNaN, false};
      } else if (std::isinf(outer.distance)) {
        const double limit =
            std::min(kOptions.max_growth * std::max(inner.distance, distance / kOptions.max_growth),
                     inner.distance + max_step * (1 + count));
        // Secant steps approach an asymptote too slowly.
        if (count > 1 && point.excess < previous.excess / 2) next = limit;
        next = next > inner.distance ? std::min(next, limit) : limit;
      } else if (!(inner.distance < next && next < outer.distance) ||
                 std::abs(next - point.distance) > 0.7 * previous_step) {
        next = (inner.distance + outer.distance) / 2;
      }
      previous_step = std::abs(point.distance - previous.distance);
      previous = point;
      distance = next;
    }
    return get_linked(outer.distance);
  }

 private:
  static constexpr const ProfileOptions& kOptions = kProfileOptions;

  struct Point {
    Vector theta;
    double distance;  // of link(psi) from the estimate
    double excess;    // of the corrected root over z
    bool is_converged;
  };

  double get_linked(double distance) const { return center_ + side_ * distance; }

  /// For a function of parameters on a bound: its change when H decreases by about 1.
  double estimate_boundary_scale(const Vector& function_gradient) const {
    Vector gradient;
    Matrix hessian;
    contrast_.compute_hessian(maximum_.theta, gradient, hessian);
    double scale = 0;
    for (const Index j : function_.indices) {
      const double rate = std::abs(gradient[j]) + std::sqrt(std::abs(hessian(j, j)));
      const double magnitude = maximum_.theta[j] ? std::abs(maximum_.theta[j]) : 1;
      const double step = rate > 0 && std::isfinite(rate) ? 1 / rate : magnitude;
      scale +=
          std::abs(function_gradient[j]) * (maximum_.theta[j] ? std::min(step, magnitude) : step);
    }
    return scale;
  }

  Point solve(const Point& start, double distance) {
    if (searched_ != &contrast_) {
      if (const std::optional<Point> point = try_solve(start, distance)) return *point;
      searched_ = &contrast_;
    }
    return *try_solve(start, distance);
  }

  /// It has no result only if an approximation fails.
  std::optional<Point> try_solve(const Point& start, double distance) {
    const bool is_approximate = searched_ != &contrast_;
    Vector initial = choose_start(start, distance);
    for (int count = 0; !initial.size(); ++count) {
      if (is_approximate) return std::nullopt;
      if (count == kOptions.max_step_halvings) return start;
      initial = choose_start(start, distance = (start.distance + distance) / 2);
    }
    const double step = distance - start.distance;
    const double min_step = kOptions.min_width_step * std::min(scale_, distance / z_);
    const double width =
        std::max(std::abs(step), min_step) *
        (function_.is_parameter() ? kOptions.parameter_width : kOptions.function_width);
    const ProfilePenaltyContrast penalized(*searched_, function_, get_linked(distance), width);
    Optimum optimum = maximize_newton(penalized, feasible_set_, initial);

    const double linked = function_.compute_linked(optimum.theta);
    const double decrease =
        maximum_.value -
        (is_approximate ? correct_value(optimum) : contrast_.compute_value(optimum.theta));
    if (is_approximate && std::isnan(decrease)) return std::nullopt;
    const bool is_converged = optimum.is_converged();
    ProfilePoint point{std::move(optimum.theta), std::sqrt(2 * std::max(decrease, 0.0)),
                       is_converged ? std::move(optimum.hessian) : Matrix()};
    const double reached = side_ * (linked - center_);
    double excess = std::isnan(decrease) ? kInfinity : point.root / inflation_ - z_;
    if (correction_.compute && reached > 0 && std::isfinite(excess))
      excess += correction_.compute(point);
    if (is_converged && std::abs(reached - start.distance) > std::abs(step) / 2) {
      for (Index j = 0; j < tangent_.size(); ++j)
        tangent_[j] = (feasible_set_.is_scale[j] ? std::log(point.theta[j] / start.theta[j])
                                                 : point.theta[j] - start.theta[j]) /
                      (reached - start.distance);
    }
    return Point{std::move(point.theta), reached, excess, is_converged};
  }

  /// H one Newton step from a maximum of the approximation, or NaN if that step is not small.
  double correct_value(const Optimum& optimum) const {
    if (!optimum.is_converged() || feasible_set_.find_bounds_reached(optimum.theta).any())
      return kNaN;
    Vector gradient, approximate_gradient;
    const double value = contrast_.compute_gradient(optimum.theta, gradient);
    searched_->compute_gradient(optimum.theta, approximate_gradient);
    gradient -= approximate_gradient;
    const Cholesky information(-optimum.hessian);
    const double increase = gradient.dot(information.solve(gradient)) / 2;
    return information.get_min_pivot() && increase < kOptions.max_approximation_error
               ? value + increase
               : kNaN;
  }

  /// The best extrapolation from `start` to that distance. It is empty if the step is too long for
  /// H to be defined, and `start` itself if only the solver can find a way.
  Vector choose_start(const Point& start, double distance) const {
    const Vector& origin = start.theta;
    const double step = distance - start.distance;
    Vector best, predicted = origin;
    for (Index j = 0; j < origin.size(); ++j)
      predicted[j] = feasible_set_.is_scale[j] ? origin[j] * std::exp(step * tangent_[j])
                                               : origin[j] + step * tangent_[j];
    double best_value = -kInfinity;
    const ProfilePenaltyContrast penalized(*searched_, function_, get_linked(distance),
                                           kOptions.function_width * step);
    const auto consider = [&](const Vector& theta) {
      Vector clamped = feasible_set_.clamp(theta);
      const double value = compute_feasible_value(penalized, feasible_set_, clamped);
      if (value > best_value) best = std::move(clamped), best_value = value;
    };
    if (!function_.is_parameter()) {
      consider(origin), consider(predicted);
      return best.size() ? best : origin;
    }

    const Index index = function_.indices[0];
    Vector moved = origin;
    moved[index] = predicted[index] = function_.link.invert(get_linked(distance));
    consider(predicted), consider(moved);
    if (moved[index] * origin[index] < 0) {
      // As k passes through 0 in k (m - x), m passes through infinity and changes its sign.
      for (Index j = 0; j < origin.size(); ++j) {
        if (j == index || feasible_set_.is_scale[j]) continue;
        moved[j] = origin[j] * origin[index] / moved[index];
        consider(moved);
        moved[j] = origin[j];
      }
    }
    return best.size() || feasible_set_.contains(feasible_set_.clamp(moved)) ? best : origin;
  }

  const Contrast& contrast_;
  const Contrast* searched_;  // H, or its approximation
  const FeasibleSet& feasible_set_;
  const Maximum& maximum_;
  const ParameterFunction& function_;
  double z_;
  int side_;
  const RootCorrection& correction_;
  double center_, scale_, inflation_ = 1;
  Vector tangent_;  // the change in theta, or in a scale's logarithm, per unit of distance
};

}  // namespace

double find_endpoint(const Contrast& contrast, const FeasibleSet& feasible_set,
                     const Maximum& maximum, const ParameterFunction& function, double z, int side,
                     const RootCorrection& correction, const Contrast* approximation) {
  return function.link.invert(
      EndpointSearch(contrast, feasible_set, maximum, function, z, side, correction, approximation)
          .run());
}

}  // namespace rootn
