#include "numerics/quadrature.hpp"

#include <boost/math/quadrature/gauss_kronrod.hpp>

namespace rootn {

KronrodRule::Values KronrodRule::compute_interpolation_weights(double t) const {
  Values result = Values::Zero();
  for (int i = 0; i < kNodeCount; ++i) {
    result[i] = 1;
    for (int j = 0; j < kNodeCount; ++j)
      if (j != i) result[i] *= (t - nodes[j]) / (nodes[i] - nodes[j]);
  }
  return result;
}

const KronrodRule& get_kronrod_rule() {
  static const KronrodRule instance = [] {
    using Values = KronrodRule::Values;
    constexpr int kCentre = KronrodRule::kNodeCount / 2;
    using Kronrod = boost::math::quadrature::gauss_kronrod<double, KronrodRule::kNodeCount>;
    using Gauss = boost::math::quadrature::gauss<double, kCentre>;
    KronrodRule rule{Values::Constant(0.5), Values::Zero(), Values::Zero()};
    for (int i = 0; i < KronrodRule::kNodeCount; ++i) {
      const int k = std::abs(i - kCentre);
      rule.nodes[i] = (1 + std::copysign(Kronrod::abscissa()[k], i - kCentre)) / 2;
      rule.weights[i] = Kronrod::weights()[k] / 2;
      rule.error_weights[i] = rule.weights[i] - (k % 2 ? 0 : Gauss::weights()[k / 2] / 2);
    }
    return rule;
  }();
  return instance;
}

}  // namespace rootn
