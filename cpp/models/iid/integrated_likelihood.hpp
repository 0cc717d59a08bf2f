// The maximum of a likelihood from which one parameter has been integrated out.
#pragma once

#include "contrast/contrast.hpp"

namespace rootn {

struct Nuisance {
  Index index;
  bool scale;          // with the weight 1 / lambda, and otherwise 1
  double half_period;  // half the period of an angle, or infinity
};

/// The other parameters maximise the integral, and the nuisance then the likelihood; else NaN.
Vector integrated_mle(const Contrast& contrast, const FeasibleSet& feasible_set,
                      const Nuisance& nuisance, const Vector& start);

}  // namespace rootn
