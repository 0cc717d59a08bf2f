// Adaptive Gauss-Kronrod integration of a function of a few variables, one inside the other.
#pragma once

#include "posterior/integration/integrator.hpp"

namespace rootn::posterior {

/// The integrand at some points: exp(log_weights) times values, which should be of order 1.
struct Terms {
  Column log_weights;
  Matrix values;
};

/// Where the first panels of one line begin and end.
struct Cuts {
  std::vector<double> at;
  double tail = 0;  // if positive, the line is infinite, and this is the length scale of its ends
};

struct Nested {
  Index dimension;

  /// For the next variable, given the values of the outer ones.
  std::function<Cuts(const Vector& outer)> cuts;
  std::function<Terms(const Matrix& points)> terms;

  /// The error aimed at is `accuracy` times the sum of `floor` and the integral's size.
  double accuracy, floor;
  double cost_per_point;  // per point

  /// Entry 0 is the integral of the weight alone. Can also tabulate it along the first variable.
  Integral integrate(Marginal* marginal = nullptr) const;
};

}  // namespace rootn::posterior
