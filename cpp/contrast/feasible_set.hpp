// The set of allowed parameters: a box, intersected with linear inequalities.
#pragma once

#include "base/types.hpp"

namespace rootn {

struct FeasibleSet {
  Vector lower, upper;  // (p)     equal where a parameter is fixed
  Matrix A;             // (m, p)  A theta <= b. The box must not repeat a bound that this implies.
  Vector b;             // (m)
  Flags is_scale;       // (p)     parameters that are never 0, and are optimised on a log scale
  /// (p), or empty: parameters whose limits are valid models. See `optimize/limits.hpp`.
  Flags has_limit = {};

  Index size() const { return lower.size(); }
  bool is_fixed(Index j) const { return lower[j] == upper[j]; }

  /// The nearest point in the box.
  Vector clamp(const Vector& theta) const;

  /// b - A theta, with values at the level of rounding error set to 0.
  Vector compute_slack(const Vector& theta) const;

  /// The parameters that equal one of their bounds.
  Flags find_bounds_reached(const Vector& theta) const;

  bool contains(const Vector& theta) const;
};

}  // namespace rootn
