#include "intervals/surrogate.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"

namespace rootn {
namespace {

struct SignedRoot {
  Link link;
  double center, error, bends[2];  // link(estimate), s, and k below and above it
};

class IntervalSurrogate final : public Contrast {
 public:
  IntervalSurrogate(std::vector<SignedRoot> roots, Matrix precision)
      : roots_(std::move(roots)), precision_(std::move(precision)) {}

  Index size() const override { return roots_.size(); }
  double estimate_evaluation_cost() const override { return size() * size(); }

  double compute_value(const Vector& theta) const override {
    Vector gradient;
    Matrix hessian;
    return compute_hessian(theta, gradient, hessian);
  }

  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    Vector z(size()), first(size()), second(size());
    for (Index j = 0; j < size(); ++j) {
      const auto& [link, center, error, bends] = roots_[j];
      const double y = link.apply(theta[j]) - center, bend = bends[y > 0];
      const double divisor = error + bend * y, rate = error / (divisor * divisor);
      const double slope = link.compute_slope(theta[j]);
      z[j] = divisor > 0 ? y / divisor : kNaN;
      first[j] = rate * slope;
      second[j] = rate * (link.compute_curvature(theta[j]) - 2 * bend / divisor * slope * slope);
    }
    const Vector weighted = multiply_vector(precision_, z);
    gradient = -weighted.cwiseProduct(first);
    hessian = -scale_symmetric(precision_, first);
    for (Index j = 0; j < size(); ++j) hessian(j, j) -= weighted[j] * second[j];
    return -z.dot(weighted) / 2;
  }

 private:
  std::vector<SignedRoot> roots_;
  Matrix precision_;
};

}  // namespace

std::pair<double, double> compute_surrogate_interval(FeasibleSet feasible_set, Vector theta,
                                                     const Matrix& covariance,
                                                     const RowMatrix& endpoints,
                                                     ParameterFunction function, double z) {
  constexpr double kRidge = 1e-9;         // an active inequality makes the correlations singular
  constexpr double kMinHalfWidth = 1e-3;  // in standard errors, for an endpoint at the estimate
  constexpr double kUnboundedRoot = 0.9;  // over z: the root's limit on a side with no endpoint
  constexpr double kLimitRatio = 100;     // a scale this multiple of its endpoint is as if infinite
  const Index p = theta.size();
  const std::vector<Link> links = create_links(feasible_set, theta);
  std::vector<SignedRoot> roots(p);
  Vector errors(p);
  for (Index j = 0; j < p; ++j) {
    const bool is_interior = covariance(j, j) > 0;
    Link link = is_interior ? links[j] : Link{};
    errors[j] = is_interior ? std::sqrt(covariance(j, j)) : (endpoints(j, 1) - endpoints(j, 0)) / z;
    if (!is_interior && std::isinf(endpoints(j, 0)) != std::isinf(endpoints(j, 1))) {
      // The estimate is at an infinite limit, which a bound replaces.
      const int open_end = std::isinf(endpoints(j, 1));
      const double endpoint = endpoints(j, 1 - open_end);
      if (feasible_set.is_scale[j] && open_end && endpoint > 0)
        link = {0, kInfinity}, theta[j] = std::min(theta[j], kLimitRatio * endpoint);
      (open_end ? feasible_set.upper : feasible_set.lower)[j] = theta[j];
      errors[j] = std::abs(link.apply(theta[j]) - link.apply(endpoint)) /
                  (z * link.compute_slope(theta[j]));
    }
    if (!(errors[j] > 0 && std::isfinite(errors[j]))) {
      feasible_set.lower[j] = feasible_set.upper[j] = theta[j];
      errors[j] = 1;
    }
    SignedRoot& root =
        roots[j] = {link, link.apply(theta[j]), errors[j] * link.compute_slope(theta[j]), {0, 0}};
    for (int end = 0; is_interior && end < 2; ++end) {
      const double distance = std::abs(link.apply(endpoints(j, end)) - root.center) / root.error;
      root.bends[end] =
          (end ? 1 : -1) * (std::isfinite(distance) ? 1 / z - 1 / std::max(distance, kMinHalfWidth)
                                                    : 1 / (kUnboundedRoot * z));
    }
  }
  Matrix correlation = scale_symmetric(covariance, errors.cwiseInverse());
  for (Index j = 0; j < p; ++j) correlation(j, j) = 1 + kRidge;
  const IntervalSurrogate surrogate(std::move(roots), Cholesky(correlation).compute_inverse());
  function.unlink_outside_range(theta);
  const Maximum maximum{theta, 0, scale_symmetric(correlation, errors), {}, Flags::Zero(p)};
  return {find_endpoint(surrogate, feasible_set, maximum, function, z, -1),
          find_endpoint(surrogate, feasible_set, maximum, function, z, 1)};
}

}  // namespace rootn
