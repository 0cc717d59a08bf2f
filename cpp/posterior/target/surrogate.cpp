#include "posterior/target/surrogate.hpp"

namespace rootn::posterior {

Matrix Surrogate::Patch::coordinates(const Matrix& points) const {
  Matrix result = points;
  for (Index j = 0; j < origins.size(); ++j)
    if (!std::isnan(origins[j]))
      result.col(j) = compute_log((points.col(j).array() - origins[j]).max(1e-300));
  return result;
}

Column Surrogate::values(const Matrix& points, std::vector<Index>& uncertain) const {
  const Index n = points.rows();
  Column result = Column::Constant(n, -kInfinity), upper_estimate = result;
  for (const Patch& patch : patches) {
    const Matrix white = patch.frame.whiten(patch.coordinates(points));
    const Column excess =
        white.rowwise().squaredNorm().array() * (1 / (trust_radius * trust_radius));
    Column relative_values = patch.polynomial(white);
    std::vector<Index> far;
    for (Index i = 0; i < n; ++i)
      if (excess[i] > 1)
        far.push_back(i);
      else if (relative_values[i] > 3)
        upper_estimate[i] = kInfinity;  // higher than anything that it was fitted to
    const Column shrink = select_rows(excess, far).array().rsqrt();
    const Column at_radius = patch.polynomial(scale_rows(select_rows(white, far), shrink));
    // Beyond the trust radius, the log density is extrapolated as a normal one. The density may yet
    // be higher: in a tail as heavy as a power, or on a ridge that curves away, as the polynomial
    // would show.
    for (Index k = 0; const Index i : far) {
      const double edge = at_radius[k++], ridge = excess[i] < 64 ? relative_values[i] : -kInfinity;
      const double tail =
          patch.level + edge > min_log_density ? edge * (1 + std::log(excess[i]) / 2) : -kInfinity;
      upper_estimate[i] = std::max(upper_estimate[i], patch.level + std::max(tail, ridge));
      relative_values[i] = edge + (excess[i] - 1) * std::min(edge, -1.0);
    }
    result = result.max(patch.level + relative_values);
  }
  for (Index i = 0; i < n; ++i)
    if (upper_estimate[i] > min_log_density && upper_estimate[i] > result[i] - 10)
      uncertain.push_back(i);
  return result;
}

Vector Surrogate::error_in(const std::function<Matrix(const Matrix&)>& f) const {
  return scale_rows(f(validation_points), squared_errors.sqrt()).colwise().norm();
}

}  // namespace rootn::posterior
