#include "numerics/legendre.hpp"

#include "numerics/root.hpp"

namespace rootn::legendre {

namespace {

Values combine_columns(const Values* columns, const Values& values) {
  Values total = Values::Zero();
  for (int i = 0; i < kNodeCount; ++i) total += values[i] * columns[i];
  return total;
}

}  // namespace

Values compute_series(const Values& values) {
  return combine_columns(get_tables().to_series, values);
}
Values interpolate_half(const Values& values, int side) {
  return combine_columns(get_tables().to_half[side], values);
}

double estimate_error(const Values& values) {
  const Values* last = get_tables().last_terms;
  return std::abs((last[0] * values).sum()) + std::abs((last[1] * values).sum());
}

double invert_integral(const Values& values, double mass) {
  const Values density = compute_series(values);
  double integral[kNodeCount + 1] = {density[0], density[0]};
  for (int k = 1; k < kNodeCount; ++k) {
    integral[k + 1] += density[k] / (2 * k + 1);
    integral[k - 1] -= density[k] / (2 * k + 1);
  }
  int start = 0;
  for (double below = 0; start < kNodeCount - 1; ++start)
    if ((below += get_weights()[start] * values[start]) > mass) break;

  double newton_point = 0;
  const auto evaluate = [&](double t) -> RootEvaluation {
    const double excess = evaluate_series(integral, t, kNodeCount + 1) - mass;
    newton_point = t - excess / evaluate_series(density.data(), t);
    // The error after a Newton step is about the square of that step.
    return {excess > 0, newton_point, std::abs(newton_point - t) < 1e-7};
  };
  const Root root = find_root(evaluate, -1, 1, get_nodes()[start]);
  return root.is_final ? newton_point : root.x;
}

}  // namespace rootn::legendre
