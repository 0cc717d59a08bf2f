#include "base/linear_algebra.hpp"

namespace rootn {

Matrix multiply(const Matrix& A, const Matrix& B) { return A * B; }

Vector multiply_vector(const Eigen::Ref<const Matrix>& A, const Vector& x) { return A * x; }

Vector multiply_transposed(const Eigen::Ref<const Matrix>& A, const Vector& x) {
  return A.transpose() * x;
}

}  // namespace rootn
