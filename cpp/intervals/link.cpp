#include "intervals/link.hpp"

#include <algorithm>

namespace rootn {

double Link::apply(double x) const {
  if (is_identity()) return x;
  return (std::isinf(lower) ? 0 : std::log(x - lower)) -
         (std::isinf(upper) ? 0 : std::log(upper - x));
}

double Link::invert(double y) const {
  if (is_identity()) return y;
  if (std::isinf(upper)) return lower + std::exp(y);
  if (std::isinf(lower)) return upper - std::exp(-y);
  const double offset = (upper - lower) / (1 + std::exp(std::abs(y)));
  return y < 0 ? lower + offset : upper - offset;
}

double Link::compute_slope(double x) const {
  return is_identity() ? 1 : 1 / (x - lower) + 1 / (upper - x);
}

double Link::compute_curvature(double x) const {
  return is_identity() ? 0 : 1 / ((upper - x) * (upper - x)) - 1 / ((x - lower) * (x - lower));
}

std::vector<Link> create_links(const FeasibleSet& feasible_set, const Vector& theta) {
  const Index p = theta.size();
  std::vector<Link> links(p);
  for (Index j = 0; j < p; ++j) {
    Link& link = links[j] = {feasible_set.lower[j], feasible_set.upper[j]};
    if (feasible_set.is_scale[j] && theta[j] > 0) link.lower = std::max(link.lower, 0.0);
    if (feasible_set.is_scale[j] && theta[j] < 0) link.upper = std::min(link.upper, 0.0);
  }
  const Matrix& A = feasible_set.A;
  for (Index i = 0; i < A.rows(); ++i) {
    for (Index j = 0; j < p; ++j) {
      if (!A(i, j)) continue;
      double slack = feasible_set.b[i];
      for (Index k = 0; k < p; ++k)
        if (k != j && A(i, k)) slack -= A(i, k) * (A(i, k) > 0 ? links[k].lower : links[k].upper);
      if (A(i, j) > 0) links[j].upper = std::min(links[j].upper, slack / A(i, j));
      if (A(i, j) < 0) links[j].lower = std::max(links[j].lower, slack / A(i, j));
    }
  }
  return links;
}

}  // namespace rootn
