// The increasing map from a parameter's range onto the real line: identity, log or logit.
#pragma once

#include <cmath>
#include <vector>

#include "contrast/feasible_set.hpp"

namespace rootn {

struct Link {
  double lower = -kInfinity, upper = kInfinity;

  bool is_identity() const { return std::isinf(lower) && std::isinf(upper); }
  double apply(double x) const;
  double invert(double y) const;
  double compute_slope(double x) const;
  double compute_curvature(double x) const;
};

/// The link of each parameter. Its range is the box, reduced by the inequalities and by the sign
/// that a scale has at theta.
std::vector<Link> create_links(const FeasibleSet& feasible_set, const Vector& theta);

}  // namespace rootn
