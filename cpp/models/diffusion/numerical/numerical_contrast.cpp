#include "models/diffusion/numerical/numerical_contrast.hpp"

#include "base/linear_algebra.hpp"
#include "contrast/budgeted.hpp"
#include "optimize/newton.hpp"

namespace rootn::sde {
namespace {

struct UndampedNewtonOptions {
  /// From Euler's estimate at a step of one relaxation time, about 5 are needed.
  int max_iterations = 10;
  /// The last step may change the Hessian by this fraction, which is also its own relative error.
  double max_hessian_change = 1e-3;
  /// A start is the maximum if its step is under this many standard errors.
  double max_initial_distance = 1e-3;
};
constexpr UndampedNewtonOptions kUndampedOptions;

}  // namespace

Vector Stencil::apply_shift(Vector theta, const Vector& shift) const {
  for (Index j = 0; j < theta.size(); ++j)
    theta[j] += is_logarithmic[j] ? theta[j] * std::expm1(shift[j]) : shift[j];
  return theta;
}

Vector Stencil::compute_slopes(const Vector& theta) const {
  Vector slopes(theta.size());
  for (Index j = 0; j < theta.size(); ++j) slopes[j] = is_logarithmic[j] ? 1 / theta[j] : 1;
  return slopes;
}

void Stencil::convert_derivatives(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  for (Index j = 0; j < theta.size(); ++j) hessian(j, j) -= is_logarithmic[j] * gradient[j];
  const Vector slopes = compute_slopes(theta);
  gradient.array() *= slopes.array();
  hessian = scale_symmetric(hessian, slopes);
}

RowMatrix NumericalContrast::create_points(const Vector& theta, bool with_pairs) const {
  const Index p = size();
  RowMatrix points(2 * p + with_pairs * p * (p - 1) / 2 + 1, p);
  Index row = 0;
  const auto add_point = [&](const Vector& shift) {
    points.row(row++) = stencil_.apply_shift(theta, shift);
  };
  for (Index j = 0; j < p; ++j)
    for (const double sign : {1, -1}) add_point(sign * stencil_.steps.col(j));
  for (Index i = 0; with_pairs && i < p; ++i)
    for (Index j = 0; j < i; ++j) add_point(stencil_.steps.col(i) + stencil_.steps.col(j));
  add_point(Vector::Zero(p));
  return points;
}

double NumericalContrast::compute_differences(const Vector& theta, Vector& gradient,
                                              Matrix* hessian) const {
  const Vector values = compute_values(create_points(theta, hessian));
  const double value = values[values.size() - 1];
  Vector first(size());
  Matrix second(size(), size());
  for (Index i = 0, pair = 2 * size(); i < size(); ++i) {
    first[i] = (values[2 * i] - values[2 * i + 1]) / 2;
    second(i, i) = (values[2 * i] - value) + (values[2 * i + 1] - value);
    for (Index j = 0; hessian && j < i; ++j)
      second(i, j) = second(j, i) = (values[pair++] - values[2 * i]) - (values[2 * j] - value);
  }
  gradient = multiply_transposed(stencil_.inverse_steps, first);
  if (hessian) *hessian = transform_congruent(second, stencil_.inverse_steps);
  return value;
}

double NumericalContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  const double value = compute_differences(theta, gradient, nullptr);
  gradient.array() *= stencil_.compute_slopes(theta).array();
  return value;
}

double NumericalContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                          Matrix& hessian) const {
  const double value = compute_differences(theta, gradient, &hessian);
  stencil_.convert_derivatives(theta, gradient, hessian);
  return value;
}

Matrix NumericalContrast::compute_scores(const Vector& theta) const {
  return multiply(compute_term_differences(create_points(theta, false)),
                  stencil_.inverse_steps * (stencil_.compute_slopes(theta) / 2).asDiagonal());
}

std::optional<Optimum> NumericalContrast::maximize_undamped(const FeasibleSet& feasible_set,
                                                            Vector theta) const {
  Vector gradient;
  Matrix hessian, previous_curvatures;
  double previous_value = -kInfinity, previous_distance = 0;
  for (int iteration = 0; iteration < kUndampedOptions.max_iterations; ++iteration) {
    if (feasible_set.find_bounds_reached(theta).any()) break;
    const double value = compute_differences(theta, gradient, &hessian);
    const Cholesky information(-hessian);
    if (!(value > previous_value && information.get_min_pivot() > 0)) break;
    const Vector step = information.solve(gradient);
    theta = stencil_.apply_shift(theta, step);
    if (!feasible_set.contains(theta)) break;

    // The change of the Hessian over the previous step predicts that over this one.
    const double distance = std::sqrt(step.dot(gradient));
    const Matrix curvatures = transform_congruent(hessian, stencil_.steps);
    const bool has_converged =
        iteration ? (curvatures - previous_curvatures).norm() * distance <
                        kUndampedOptions.max_hessian_change * curvatures.norm() * previous_distance
                  : distance < kUndampedOptions.max_initial_distance;
    if (has_converged) {
      const double maximum = compute_value(theta);
      if (!std::isfinite(maximum)) break;
      return Optimum{Status::converged, theta, maximum,
                     scale_symmetric(hessian, stencil_.compute_slopes(theta))};
    }
    previous_value = value, previous_distance = distance, previous_curvatures = curvatures;
  }
  return std::nullopt;
}

std::optional<Optimum> NumericalContrast::maximize_directly(const FeasibleSet& feasible_set,
                                                            const Vector& start) const {
  const BudgetedContrast budgeted(*this);
  const auto maximize_from = [&](const Vector& theta) {
    std::optional<Optimum> optimum = maximize_undamped(feasible_set, theta);
    return optimum ? *optimum : maximize_newton(budgeted, feasible_set, theta);
  };
  Optimum optimum;
  if (start.size() && !start.hasNaN()) optimum = maximize_from(start);
  if (!optimum.is_converged()) optimum = maximize_from(feasible_set.clamp(stencil_.reference));
  if (!optimum.is_converged()) return optimum;
  if (Vector theta = canonicalize(optimum.theta, feasible_set), gradient; theta != optimum.theta) {
    optimum.value = compute_hessian(theta, gradient, optimum.hessian);
    optimum.theta = std::move(theta);
  }
  return optimum;
}

}  // namespace rootn::sde
