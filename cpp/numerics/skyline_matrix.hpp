// Symmetric matrices whose entries lie near the diagonal, and non-negative least squares on them.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn {

/// The lower triangle: column j holds rows j to ends[j] - 1, and `ends` does not decrease.
class SkylineMatrix {
 public:
  explicit SkylineMatrix(std::vector<Index> ends);

  Index size() const { return ends_.size(); }
  Index get_end(Index j) const { return ends_[j]; }

  /// Column j from the diagonal down.
  auto get_column(Index j) { return data_.segment(starts_[j], ends_[j] - j); }
  auto get_column(Index j) const { return data_.segment(starts_[j], ends_[j] - j); }

  /// Scales rows and columns to a unit diagonal, and returns the factors.
  Vector equilibrate();

  /// Overwrites the matrix by its Cholesky factor, with no squared pivot below `min_pivot`.
  /// False if a pivot had to be increased.
  bool factorize(double min_pivot);

  /// For a factor: solves L L' x = b in place.
  void solve(Vector& b) const;

  /// For a factor: makes it that of the matrix with row and column j of the identity.
  void remove_variable(Index j);

  Vector multiply(const Vector& x) const;

 private:
  std::vector<Index> ends_, starts_;
  Vector data_;
};

/// The x >= 0 that maximises g'(x - w) - (x - w)'H(x - w)/2, by an active-set method.
Vector solve_nonnegative_quadratic(SkylineMatrix H, const Vector& g, const Vector& w);

}  // namespace rootn
