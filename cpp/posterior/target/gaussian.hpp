// Gaussian approximations of sets of points. Points are in rows.
#pragma once

#include <vector>

#include "numerics/array_math.hpp"

namespace rootn::posterior {

/// Kish's effective sample size.
inline double effective_size(const Column& weights) {
  const double squares = weights.square().sum();
  return squares > 0 ? weights.sum() * weights.sum() / squares : 0;
}

/// The rows of `points` at those positions.
Matrix select_rows(const Matrix& points, const std::vector<Index>& positions);

/// The inverse of a symmetric matrix, after its eigenvalues are made positive.
Matrix positive_inverse(const Matrix& S);

/// A centre with a covariance L L'.
struct Gaussian {
  Gaussian() = default;
  Gaussian(Vector centre, const Matrix& cov);

  /// The mean and covariance of weighted points, as if `count` more had come from `before`.
  static Gaussian of(const Matrix& points, const Column& weights, const Gaussian* before = nullptr,
                     double count = 0);

  Matrix whiten(const Matrix& points) const { return whiten_rows(points, centre, L); }
  Matrix unwhiten(const Matrix& white) const;
  Column squared_distances(const Matrix& points) const;
  double distance(const Vector& point) const;
  Vector sd() const { return cov.diagonal().cwiseSqrt(); }

  Vector centre;
  Matrix cov, L;
  double log_volume = 0;  // log det L
};

}  // namespace rootn::posterior
