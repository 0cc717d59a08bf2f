#include "models/diffusion/prediction_error.hpp"

#include "models/diffusion/innovations.hpp"

namespace rootn::sde {

double PredictionErrorContrast::compute_value(const Vector& theta) const {
  const DerivativeDirections directions{theta, {}};
  InnovationLogLikelihood<double> likelihood(directions, nullptr);
  run(directions, likelihood);
  return likelihood.sum();
}

Vector PredictionErrorContrast::residuals(const Vector& theta) const {
  const DerivativeDirections directions{theta, {}};
  Matrix result(errors_, 1);
  InnovationLogLikelihood<double> likelihood(directions, &result);
  run(directions, likelihood);
  return result;
}

double PredictionErrorContrast::differentiate(const Vector& theta, bool all_pairs, Vector& gradient,
                                              Matrix& hessian, Matrix* scores) const {
  const int p = size();
  std::vector<DerivativeDirections> direction_groups;
  const auto add = [&](int i, int j) {
    if (direction_groups.empty() || direction_groups.back().lanes.size() == simd::kLanes)
      direction_groups.push_back({theta, {}});
    direction_groups.back().lanes.push_back({i, j});
  };
  if (all_pairs && p > 1)
    for (int i = 0; i < p; ++i)
      for (int j = 0; j < i; ++j) add(i, j);
  else
    for (int i = 0; i < p; i += 2) add(i, std::min(i + 1, p - 1));

  std::vector<Jet> sums(direction_groups.size());
  parallel_for(direction_groups.size(), 5 * evaluation_cost_ * direction_groups.size(),
               [&](Index k) {
                 InnovationLogLikelihood<Jet> likelihood(direction_groups[k], scores);
                 run(direction_groups[k], likelihood);
                 sums[k] = likelihood.sum();
               });
  gradient.resize(p), hessian.resize(p, p);
  for (std::size_t k = 0; k < direction_groups.size(); ++k)
    for (int lane = 0; const auto [i, j] : direction_groups[k].lanes) {
      const Jet& H = sums[k];
      gradient[i] = H.u[lane], gradient[j] = H.v[lane];
      hessian(i, j) = hessian(j, i) = H.uv[lane];
      hessian(i, i) = H.uu[lane], hessian(j, j) = H.vv[lane];
      ++lane;
    }
  return p ? double(sums[0]) : compute_value(theta);
}

double PredictionErrorContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  Matrix unused;
  return differentiate(theta, false, gradient, unused);
}

double PredictionErrorContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                                Matrix& hessian) const {
  return differentiate(theta, true, gradient, hessian);
}

Matrix PredictionErrorContrast::compute_scores(const Vector& theta) const {
  Matrix result = Matrix::Zero(terms_, size()), hessian;
  Vector gradient;
  differentiate(theta, false, gradient, hessian, &result);
  return result;
}

}  // namespace rootn::sde
