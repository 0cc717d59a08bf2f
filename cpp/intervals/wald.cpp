#include "intervals/wald.hpp"

#include "base/linear_algebra.hpp"
#include "intervals/options.hpp"

namespace rootn {

std::pair<double, double> compute_transformed_wald(const Link& link, double estimate,
                                                   double variance, double z) {
  const double half_width = z * std::sqrt(variance) * link.compute_slope(estimate);
  if (!(half_width > 0 && std::isfinite(half_width))) return {link.lower, link.upper};
  const double center = link.apply(estimate);
  return {std::min(link.invert(center - half_width), estimate),
          std::max(link.invert(center + half_width), estimate)};
}

bool is_nearly_quadratic(const Contrast& contrast, const FeasibleSet& feasible_set,
                         const Maximum& maximum) {
  constexpr double kZ = 1.96;
  if (maximum.at_bound.any()) return false;
  const Index p = maximum.theta.size();
  const std::vector<Link> links = create_links(feasible_set, maximum.theta);
  const Matrix& covariance = maximum.get_covariance();

  // Under sandwich errors the decrease of H is not known in advance, but it is symmetric.
  const auto is_quadratic_along = [&](const Vector& step, double expected_root) {
    double roots[2];
    for (int end = 0; end < 2; ++end) {
      Vector theta = maximum.theta;
      for (Index j = 0; j < p; ++j)
        theta[j] = links[j].invert(links[j].apply(theta[j]) +
                                   (end ? 1 : -1) * step[j] * links[j].compute_slope(theta[j]));
      roots[end] =
          std::sqrt(2 * (maximum.value - compute_feasible_value(contrast, feasible_set, theta)));
    }
    const double unit = maximum.sandwich.size() ? (roots[0] + roots[1]) / 2 / expected_root : 1;
    // The tolerance applies to H, so that it does not grow with the length of a joint step.
    const double tolerance = kIntervalOptions.wald_tolerance * kZ / expected_root;
    return std::abs(roots[0] / unit - expected_root) < tolerance &&
           std::abs(roots[1] / unit - expected_root) < tolerance;
  };

  if (contrast.estimate_evaluation_cost() > kIntervalOptions.joint_check_cost) {
    const Vector step = multiply_vector(Cholesky(covariance).get_factor(), Vector::Constant(p, kZ));
    if (is_quadratic_along(step, kZ * std::sqrt(p))) return true;
  }
  for (Index j = 0; j < p; ++j)
    if (!is_quadratic_along(covariance.col(j) * (kZ / std::sqrt(covariance(j, j))), kZ))
      return false;
  return true;
}

}  // namespace rootn
