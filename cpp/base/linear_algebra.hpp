// Dense factorisations and products. Eigen's take seconds to compile, so they are instantiated
// once, behind these functions.
#pragma once

#include "base/types.hpp"

namespace rootn {

/// S = L L', for a symmetric S.
class Cholesky {
 public:
  explicit Cholesky(Matrix S);

  /// The minimum of L_jj^2 / S_jj: 1 for a diagonal matrix, and 0 unless S is positive definite.
  double get_min_pivot() const { return min_pivot_; }

  Matrix get_factor() const;

  /// S^-1 b.
  Vector solve(Vector b) const;

  Matrix compute_inverse() const;

 private:
  Matrix L_;
  double min_pivot_;
};

struct EigenDecomposition {
  Vector values;   // ascending
  Matrix vectors;  // in columns
};

EigenDecomposition decompose_symmetric(const Matrix& symmetric);

/// A B, by the cache-blocked algorithm.
Matrix multiply(const Matrix& A, const Matrix& B);

/// A x and A' x.
Vector multiply_vector(const Eigen::Ref<const Matrix>& A, const Vector& x);
Vector multiply_transposed(const Eigen::Ref<const Matrix>& A, const Vector& x);

/// The symmetric matrix whose lower triangle is given row by row.
Matrix unpack_symmetric(const double* lower, Index size);

/// diag(factors) S diag(factors).
Matrix scale_symmetric(Matrix S, const Vector& factors);

/// x' S x.
double compute_quadratic_form(const Matrix& S, const Vector& x);

/// Z' S Z.
Matrix transform_congruent(const Matrix& S, const Matrix& Z);

}  // namespace rootn
