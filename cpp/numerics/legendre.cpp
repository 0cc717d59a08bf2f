#include "numerics/legendre.hpp"

#include <boost/math/quadrature/gauss.hpp>
#include <cmath>

namespace rootn::legendre {
namespace {

double evaluate_polynomial(int degree, double t) {
  double series[kNodeCount + 1] = {};
  series[degree] = 1;
  return evaluate_series(series, t, degree + 1);
}

}  // namespace

Tables::Tables() {
  using Gauss = boost::math::quadrature::gauss<double, kNodeCount>;
  for (int i = 0; i < kNodeCount; ++i) {
    const int k = std::max(i - kNodeCount / 2, kNodeCount / 2 - 1 - i);
    nodes[i] = std::copysign(Gauss::abscissa()[k], i - kNodeCount / 2);
    weights[i] = Gauss::weights()[k];
  }
  for (int i = 0; i < kNodeCount; ++i) {
    for (int k = 0; k < kNodeCount; ++k)
      to_series[i][k] = (k + 0.5) * weights[i] * evaluate_polynomial(k, nodes[i]);
    for (int side : {0, 1}) {
      to_half[side][i] = evaluate_series<Values>(to_series[i].data(), (nodes + (2 * side - 1)) / 2);
      last_terms[side][i] = to_series[i][kNodeCount - 1 - side];
    }
  }
}

const Tables& get_tables() {
  static const Tables instance;
  return instance;
}

}  // namespace rootn::legendre
