// The effects' covariance as standard deviations and correlations, and as a triangular factor L.
//
// The q (q + 1) / 2 entries are the standard deviations, and then the correlations of the pairs
// (0, 1), (0, 2), ..., (1, 2), .... A factor is the lower triangle of L by rows.
#pragma once

#include <vector>

#include "models/mixed/integrator.hpp"

namespace rootn::mixed {

class CovarianceFactor {
 public:
  CovarianceFactor(const Vector& entries, int effect_count);

  /// The smallest squared diagonal entry of the correlations' factor: 0 if they are singular.
  double get_min_pivot() const;

  /// NaN unless the correlations are positive semidefinite.
  Vector get_factor() const;

  /// The factor's derivative in one entry, or in two. The pivots must be positive.
  Vector differentiate(int i) const;
  Vector differentiate(int i, int j) const;

 private:
  Square differentiate_correlation_factor(int i) const;
  Square solve_factor_change(const Square& change) const;
  Vector scale_rows(const Square& M, const Point& factors) const;

  int q_;
  Point sds_{};
  Square C_{};  // C C' is the correlation matrix
};

/// The entries of L L'. The correlations of an effect that is 0 have no meaning. They are those
/// of the largest effect, so that one of them is 1 and counts as being on a bound.
Vector compute_covariance_entries(const Vector& factor, int effect_count);

}  // namespace rootn::mixed
