#include "posterior/sampling/marginal.hpp"

#include <algorithm>

namespace rootn::posterior {
namespace {

constexpr double kMinTailProbability = 1e-7;

Column to_parameter_values(const UnconstrainingTransform& transform, const Column& x) {
  Column unused = Column::Zero(x.size());
  return transform.to_parameter(x, unused);
}

}  // namespace

Column Marginal::quartiles(const UnconstrainingTransform& transform) const {
  Column ends(2);
  for (const int k : {0, 1}) {
    const double mass = (0.25 + 0.5 * k) * cumulative.back();
    const Index i =
        std::max<Index>(1, std::ranges::lower_bound(cumulative, mass) - cumulative.begin());
    ends[k] =
        x[i] - (x[i] - x[i - 1]) * (cumulative[i] - mass) / (cumulative[i] - cumulative[i - 1]);
  }
  return to_parameter_values(transform, ends);
}

Matrix Marginal::knots(const UnconstrainingTransform& transform) const {
  const double total = cumulative.back();
  const auto position = [&](double level) {
    return std::ranges::lower_bound(cumulative, level * total) - cumulative.begin();
  };
  const Index first = std::max<Index>(0, position(kMinTailProbability) - 1),
              last = position(1 - kMinTailProbability);
  const double widest = (x[position(0.999)] - x[position(0.001)]) / 64;
  std::vector<Index> kept{first};
  for (Index i = first + 1; i <= last; ++i) {
    const double below = cumulative[kept.back()], gain = cumulative[i] - below;
    const double tail = std::min(below, total - below);
    const bool far = x[i] - x[kept.back()] > widest && tail > 1e-3 * total;
    if (i == last || far || gain > std::min(0.01 * total, 0.15 * tail)) kept.push_back(i);
  }
  const auto pick = [&](const std::vector<double>& all) {
    return Column(select_rows(Vector::Map(all.data(), all.size()), kept));
  };
  Matrix result(2, kept.size());
  result.row(0) = to_parameter_values(transform, pick(x));
  result.row(1) =
      (pick(cumulative) / total).max(kMinTailProbability / 10).min(1 - kMinTailProbability / 10);
  return result;
}

}  // namespace rootn::posterior
