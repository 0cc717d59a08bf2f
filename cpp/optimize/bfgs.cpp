#include "optimize/bfgs.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/line_search.hpp"

namespace rootn {
namespace {

struct BfgsOptions {
  /// Beyond this, Newton's method is the cheaper way to finish.
  int max_iterations = 80;
  /// The first iterations correct the initial Hessian, so their progress predicts nothing.
  int min_iterations_before_pruning = 9;
  /// In a log or logit coordinate. A longer step could reach a plateau next to a bound.
  double max_log_step = 1.5;
  /// For the initial Hessian with unit diagonal. It limits the first steps in flat directions.
  double min_eigenvalue = 0.1;
  /// Each trial costs a gradient, so the search gives up at 2e-4 of the full step.
  LineSearchOptions line_search{.contraction = 0.3, .max_trials = 8, .min_increase_ratio = 1e-3};
};
constexpr BfgsOptions kBfgsOptions;

/// u = log(theta - lower) - log(upper - theta), without the term of an infinite bound. With neither
/// bound, u = theta.
struct BoundTransform {
  const FeasibleSet& feasible_set;

  bool is_bounded(Index j) const {
    return feasible_set.upper[j] < kInfinity || feasible_set.lower[j] > -kInfinity;
  }

  /// d theta / du. It is 0 on a bound, so such a parameter stays there.
  Vector compute_jacobian(const Vector& theta) const {
    Vector jacobian(theta.size());
    for (Index j = 0; j < theta.size(); ++j) {
      const double inverse =
          1 / (theta[j] - feasible_set.lower[j]) + 1 / (feasible_set.upper[j] - theta[j]);
      jacobian[j] = inverse > 0 ? 1 / inverse : 1;
    }
    return jacobian;
  }

  Vector apply_step(Vector theta, const Vector& u) const {
    for (Index j = 0; j < u.size(); ++j) {
      const double below = theta[j] - feasible_set.lower[j],
                   above = feasible_set.upper[j] - theta[j];
      const double growth = std::expm1(u[j]);
      if (!is_bounded(j))
        theta[j] += u[j];
      else if (below == kInfinity)
        theta[j] += above * growth / (1 + growth);
      else
        theta[j] += above > 0 ? below * growth / (1 + (1 + growth) * below / above) : 0;
    }
    return feasible_set.clamp(theta);
  }
};

/// The inverse of -H, after its eigenvalues are made positive and bounded away from 0.
Matrix compute_initial_inverse(const Matrix& H) {
  Vector units(H.rows());
  for (Index j = 0; j < H.rows(); ++j) units[j] = H(j, j) ? 1 / std::sqrt(std::abs(H(j, j))) : 0;
  auto [values, root] = decompose_symmetric(scale_symmetric(H, units));
  for (Index k = 0; k < H.rows(); ++k)
    root.col(k) /= std::sqrt(std::max(std::abs(values[k]), kBfgsOptions.min_eigenvalue));
  return scale_symmetric(multiply(root, root.transpose()), units);
}

}  // namespace

bool update_inverse_hessian(Matrix& inverse, const Vector& step, const Vector& gradient_change) {
  const double curvature = step.dot(gradient_change);
  if (!(curvature > 0)) return false;
  const Vector t = multiply_vector(inverse, gradient_change) / curvature;
  const double weight = (1 + gradient_change.dot(t)) / curvature;
  for (Index j = 0; j < step.size(); ++j)
    inverse.col(j) += (weight * step[j] - t[j]) * step - step[j] * t;
  return true;
}

Optimum maximize_bfgs(const Contrast& contrast, const FeasibleSet& feasible_set,
                      const Vector& start, double pruning_threshold, const BfgsStopping& stopping) {
  const BfgsOptions& options = kBfgsOptions;
  const BoundTransform transform{feasible_set};
  Optimum result{.theta = start, .failed_parameter_mask = Flags::Constant(start.size(), true)};
  Vector gradient;
  Matrix H;
  const double initial_value = contrast.compute_hessian(start, gradient, H);
  if (!std::isfinite(initial_value + H.sum())) return result;
  result.value = initial_value, result.status = Status::stalled;

  const Vector jacobian = transform.compute_jacobian(start);
  gradient = gradient.cwiseProduct(jacobian), H = scale_symmetric(H, jacobian);
  for (Index j = 0; j < gradient.size(); ++j)
    if (transform.is_bounded(j) && jacobian[j])
      H(j, j) = -std::max({-H(j, j), std::abs(gradient[j]), 1.0});
  Matrix inverse = compute_initial_inverse(H);

  double recent_increase = 0;  // a maximum over the last iterations, with decaying weights
  for (int iteration = 0; iteration < options.max_iterations; ++iteration) {
    check_interrupt();
    Vector direction = multiply_vector(inverse, gradient);
    double log_step = options.max_log_step;
    for (Index j = 0; j < direction.size(); ++j)
      if (transform.is_bounded(j)) log_step = std::max(log_step, std::abs(direction[j]));
    direction *= options.max_log_step / log_step;

    Vector step, theta, next_gradient;
    double value = kNaN;
    const auto try_length = [&](double length) {
      step = length * direction;
      theta = transform.apply_step(result.theta, step);
      value = feasible_set.contains(theta) ? contrast.compute_gradient(theta, next_gradient) : kNaN;
      return Trial{value - result.value, gradient.dot(step)};
    };
    const auto is_finite = [&] { return std::isfinite(value + next_gradient.sum()); };
    if (!search_line(options.line_search, try_length, is_finite)) break;

    next_gradient = next_gradient.cwiseProduct(transform.compute_jacobian(theta));
    // Without concavity along the step, the next one may be longer.
    if (!update_inverse_hessian(inverse, step, gradient - next_gradient)) inverse *= 2;
    recent_increase =
        std::max(value - result.value, stopping.recent_increase_decay * recent_increase);
    result.theta = theta, result.value = value, gradient = next_gradient;

    const double predicted_increase = compute_quadratic_form(inverse, gradient) / 2;
    if (recent_increase < stopping.max_recent_ratio * stopping.convergence_increase &&
        predicted_increase < stopping.convergence_increase)
      break;
    const double max_value = value + recent_increase * (options.max_iterations - iteration);
    if (iteration >= options.min_iterations_before_pruning && max_value < pruning_threshold) break;
  }
  return result;
}

}  // namespace rootn
