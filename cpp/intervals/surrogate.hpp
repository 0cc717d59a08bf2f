// An approximation to H from the parameters' intervals and correlations. It needs no data.
//
// Each parameter has a signed root z_j = y / (s + k y), where y is its distance from the estimate
// on the scale of its link, and s its standard error there. On each side k makes the root reach the
// critical value at the parameter's endpoint. Then H = -z' R^-1 z / 2, for the correlations R.
#pragma once

#include "intervals/profile.hpp"

namespace rootn {

/// The interval of a function, from the parameters' `endpoints` (p, 2) for the same z.
/// `covariance` has zeros for the parameters on a bound.
std::pair<double, double> compute_surrogate_interval(FeasibleSet feasible_set, Vector theta,
                                                     const Matrix& covariance,
                                                     const RowMatrix& endpoints,
                                                     ParameterFunction function, double z);

}  // namespace rootn
