#include "contrast/finite_difference.hpp"

#include "base/linear_algebra.hpp"

namespace rootn {
namespace {

struct StencilOptions {
  /// The target for the second difference of H. The minimum is a step of 0.01 standard errors,
  /// which keeps the truncation error small. The relative part keeps the rounding error of H small.
  double min_difference = 1e-4, relative_difference = 1e-7;
  /// The first step, relative to the parameter. Each trial changes it by a factor of up to 100.
  double initial_step = 1e-3;
  /// Enough to correct the first step by 30 orders of magnitude.
  int max_trials = 16;
  /// A step stops growing once the first difference is this multiple of the target: H is linear.
  double max_first_difference = 1e4;
  /// Near a bound, a step shorter by up to this factor is more accurate than a shifted centre.
  double max_shrinkage = 30;
  /// If extrapolation leaves less of a second difference, as for x^4 at 0, the rest is rounding.
  double min_extrapolated_ratio = 1e-12;
};
constexpr StencilOptions kStencilOptions;

/// A step whose half can be added to x without rounding.
double round_step(double x, double step) { return 2 * ((std::abs(x) + step / 2) - std::abs(x)); }

/// Richardson extrapolation. Cancels the h^2 error of differences over h / 2 and over h.
template <class Difference>
auto extrapolate(Difference compute_difference) -> decltype(compute_difference(1.0)) {
  return (4 * compute_difference(0.5) - compute_difference(1.0)) / 3;
}

}  // namespace

FiniteDifferenceContrast::Stencil FiniteDifferenceContrast::choose_stencil(const Vector& theta,
                                                                           double value) const {
  const StencilOptions& options = kStencilOptions;
  const double target_difference =
      std::max(options.min_difference, options.relative_difference * std::abs(value));
  Stencil result{theta, Vector(size()), Vector(size()), Vector(size()), Flags(size())};
  Vector point = theta;
  for (Index j = 0; j < size(); ++j) {
    const auto evaluate_at = [&](double x) {
      point[j] = std::clamp(x, lower_[j], upper_[j]);
      return point[j] == theta[j] ? value : compute_value(point);
    };
    double step = options.initial_step * (theta[j] ? std::abs(theta[j]) : 1);
    double max_step = (upper_[j] - lower_[j]) / 2;
    double trial_step = kNaN;
    for (int trial = 0; trial < options.max_trials; ++trial) {
      trial_step = step = round_step(theta[j], std::min(step, max_step));
      const double centre = std::clamp(theta[j], lower_[j] + step, upper_[j] - step);
      const double above = evaluate_at(centre + step), below = evaluate_at(centre - step);
      const double second_difference = above + below - 2 * evaluate_at(centre);
      const double ratio = std::abs(second_difference) / target_difference;
      result.first_derivatives[j] = (above - below) / (2 * step);
      result.second_derivatives[j] = second_difference / (step * step);
      const bool is_linear =
          std::abs(above - below) > options.max_first_difference * target_difference;
      if (!std::isfinite(ratio)) {
        max_step = step / 10;
      } else if (ratio > 10) {
        max_step = step * std::max(0.01, 1 / std::sqrt(ratio));
      } else if (ratio < 0.1 && step < max_step && !is_linear) {
        step *= std::min(100.0, 1 / std::sqrt(ratio));
      } else {
        break;
      }
    }
    step = std::min(step, max_step);
    step = std::clamp(std::min(theta[j] - lower_[j], upper_[j] - theta[j]),
                      step / options.max_shrinkage, step);
    result.centre[j] = std::clamp(theta[j], lower_[j] + step, upper_[j] - step);
    result.steps[j] = round_step(result.centre[j], step);
    result.is_last_trial[j] = result.steps[j] == trial_step && result.centre[j] == theta[j];
    point[j] = theta[j];
  }
  return result;
}

double FiniteDifferenceContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                                 Matrix& hessian) const {
  const Index p = size();
  const double value = compute_value(theta);
  gradient.setConstant(p, kNaN);
  hessian.setConstant(p, p, kNaN);
  if (!std::isfinite(value)) return value;

  const Stencil stencil = choose_stencil(theta, value);
  const Vector &centre = stencil.centre, &steps = stencil.steps;
  const double centre_value = centre == theta ? value : compute_value(centre);
  const auto evaluate_at = [&](const Vector& d) {
    return compute_value((centre + d).cwiseMax(lower_).cwiseMin(upper_));
  };
  const auto get_axis_step = [&](Index j) { return Vector(steps[j] * Vector::Unit(p, j)); };
  const auto compute_differences = [&](const Vector& d, Index axis = -1) {
    return extrapolate([&](double h) {
      if (h == 1 && axis >= 0 && stencil.is_last_trial[axis] && centre == theta)
        return Eigen::Vector2d(stencil.first_derivatives[axis] * steps[axis],
                               stencil.second_derivatives[axis] * steps[axis] * steps[axis]);
      const double above = evaluate_at(h * d), below = evaluate_at(-h * d);
      return Eigen::Vector2d((above - below) / (2 * h),
                             (above + below - 2 * centre_value) / (h * h));
    });
  };
  Vector second_differences(p);
  for (Index j = 0; j < p; ++j) {
    Eigen::Vector2d differences = compute_differences(get_axis_step(j), j);
    const double plain_difference = stencil.second_derivatives[j] * steps[j] * steps[j];
    if (std::abs(differences[1]) <
        kStencilOptions.min_extrapolated_ratio * std::abs(plain_difference))
      differences[1] = 0;
    gradient[j] = differences[0] / steps[j];
    hessian(j, j) = (second_differences[j] = differences[1]) / (steps[j] * steps[j]);
    for (Index i = 0; i < j; ++i) {
      const double joint_difference = compute_differences(get_axis_step(i) + get_axis_step(j))[1];
      hessian(i, j) = hessian(j, i) =
          (joint_difference - second_differences[i] - second_differences[j]) /
          (2 * steps[i] * steps[j]);
    }
  }
  gradient += multiply_vector(hessian, theta - centre);
  return value;
}

Matrix FiniteDifferenceContrast::compute_scores(const Vector& theta) const {
  const Vector terms_at_theta = compute_terms_(theta);
  const Stencil stencil = choose_stencil(theta, terms_at_theta.sum());
  const Vector &centre = stencil.centre, &steps = stencil.steps;
  Matrix result(terms_at_theta.size(), size());
  for (Index j = 0; j < size(); ++j) {
    const auto evaluate_at = [&](double h) {
      Vector point = theta;
      point[j] = std::clamp(centre[j] + h * steps[j], lower_[j], upper_[j]);
      Vector terms = compute_terms_(point);
      if (terms.size() != terms_at_theta.size()) terms.setConstant(terms_at_theta.size(), kNaN);
      return terms;
    };
    result.col(j) = extrapolate(
        [&](double h) { return Vector((evaluate_at(h) - evaluate_at(-h)) / (2 * h * steps[j])); });
  }
  return result;
}

}  // namespace rootn
