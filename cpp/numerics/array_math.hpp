// Operations on whole arrays at the full SIMD width, for code that is compiled once.
#pragma once

#include "base/types.hpp"

namespace rootn {

using Column = Eigen::ArrayXd;

/// Exactly 0 below -700, since subnormal results would slow the code that uses them.
Column compute_exp(Column x);
Column compute_log(Column x);
Column compute_log1p(Column x);
Column compute_expm1(Column x);
Column compute_sin(Column x);
Column compute_cos(Column x);

double compute_dot_product(const double* x, const double* y, Index size);

/// Copies `size` values, with 0 for each NaN.
void copy_without_nan(const double* source, Index size, double* destination);

// The matrices below have many rows, one for each point, and few columns.

/// diag(factors) points.
Matrix scale_rows(const Matrix& points, const Column& factors);

/// points M'.
Matrix transform_rows(const Matrix& points, const Matrix& M);

/// Each row x becomes L^-1 (x - centre), for a lower triangular L.
Matrix whiten_rows(const Matrix& points, const Vector& centre, const Matrix& L);

/// Whether each row lies strictly between `lower` and `upper`.
Flags find_rows_in_box(const Matrix& points, const Vector& lower, const Vector& upper);

}  // namespace rootn
