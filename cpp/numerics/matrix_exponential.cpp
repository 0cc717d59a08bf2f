#include "numerics/matrix_exponential.hpp"

namespace rootn {

double compute_row_norm(const RowMatrix& A) { return A.cwiseAbs().rowwise().sum().maxCoeff(); }

RowMatrix compute_taylor_coefficients(const RowMatrix& A, double norm, int count) {
  RowMatrix coefficients = RowMatrix::Zero(count, A.size());
  double* const scaled = coefficients.data();
  for (Index c = 0; c < A.size(); ++c) scaled[c] = norm > 0 ? A(c) / norm : A(c);
  for (int k = 1; k < count; ++k) {
    add_matrix_product(A.rows(), &coefficients(k - 1, 0), scaled, &coefficients(k, 0));
    coefficients.row(k) /= k + 1;
  }
  return coefficients;
}

}  // namespace rootn
