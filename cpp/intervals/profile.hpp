// Inverts the likelihood ratio: the values of psi(theta) at which its root reaches a critical
// value.
#pragma once

#include "contrast/contrast.hpp"
#include "intervals/function.hpp"
#include "intervals/options.hpp"

namespace rootn {

/// The maximum of a contrast.
struct Maximum {
  Vector theta;
  double value;
  Matrix inverse_hessian;  // with zeros for the parameters on a bound
  Matrix sandwich;         // empty unless the errors are robust
  Flags at_bound;

  const Matrix& get_covariance() const { return sandwich.size() ? sandwich : inverse_hessian; }
};

/// The maximum of H at one value of psi.
struct ProfilePoint {
  Vector theta;
  double root;     // sqrt(2 (max H - H))
  Matrix hessian;  // of the Lagrangian, plus a multiple of psi' psi'^T; empty if not converged
};

struct RootCorrection {
  /// The amount to add to the root at a point, so that the sum has a standard normal tail. It is
  /// called for the points of one side in turn. If it is empty, there is no correction.
  std::function<double(const ProfilePoint&)> compute = {};
  double root_tolerance = kProfileOptions.root_tolerance;
};

/// The endpoint below (`side` -1) or above (+1) the estimate, for the normal critical value z.
/// It is the end of psi's range if the root stays below z. Under sandwich errors the root is
/// divided by the ratio of the two standard errors of psi. The search maximises `approximation`, if
/// that is given, for as long as H confirms its maxima.
double find_endpoint(const Contrast& contrast, const FeasibleSet& feasible_set,
                     const Maximum& maximum, const ParameterFunction& function, double z, int side,
                     const RootCorrection& correction = {},
                     const Contrast* approximation = nullptr);

}  // namespace rootn
