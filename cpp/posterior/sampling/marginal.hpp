// One parameter's distribution function, tabulated finely along its transformed coordinate.
#pragma once

#include "posterior/sampling/transform.hpp"

namespace rootn::posterior {

struct Marginal {
  std::vector<double> x, cumulative;  // both increase; the mass need not end at 1

  /// The parameter's lower and upper quartile.
  Column quartiles(const UnconstrainingTransform& transform) const;

  /// (2, knots): a few hundred values of the parameter, and the probability below each. They are
  /// close together in both, so that they trace the tails and the gaps between modes alike.
  Matrix knots(const UnconstrainingTransform& transform) const;
};

}  // namespace rootn::posterior
