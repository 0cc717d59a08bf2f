#include "base/linear_algebra.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

namespace rootn {

Cholesky::Cholesky(Matrix S) : L_(std::move(S)), min_pivot_(1) {
  const Vector diagonal = L_.diagonal();
  if (Eigen::LLT<Eigen::Ref<Matrix>>(L_).info() != Eigen::Success || !L_.diagonal().allFinite())
    min_pivot_ = 0;
  for (Index j = 0; j < L_.rows() && min_pivot_; ++j)
    min_pivot_ = std::min(min_pivot_, L_(j, j) * L_(j, j) / diagonal[j]);
}

Matrix Cholesky::get_factor() const { return L_.triangularView<Eigen::Lower>(); }

Vector Cholesky::solve(Vector b) const {
  L_.triangularView<Eigen::Lower>().solveInPlace(b);
  L_.transpose().triangularView<Eigen::Upper>().solveInPlace(b);
  return b;
}

Matrix Cholesky::compute_inverse() const {
  Matrix result(L_.rows(), L_.rows());
  for (Index j = 0; j < L_.rows(); ++j) result.col(j) = solve(Vector::Unit(L_.rows(), j));
  return result.selfadjointView<Eigen::Lower>();
}

EigenDecomposition decompose_symmetric(const Matrix& symmetric) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(symmetric);
  return {solver.eigenvalues(), solver.eigenvectors()};
}

Matrix unpack_symmetric(const double* lower, Index size) {
  Matrix S(size, size);
  for (Index i = 0; i < size; ++i)
    for (Index j = 0; j <= i; ++j) S(i, j) = S(j, i) = *lower++;
  return S;
}

Matrix scale_symmetric(Matrix S, const Vector& factors) {
  for (Index j = 0; j < S.cols(); ++j)
    for (Index i = 0; i < S.rows(); ++i) S(i, j) = factors[i] * S(i, j) * factors[j];
  return S;
}

double compute_quadratic_form(const Matrix& S, const Vector& x) {
  return x.dot(multiply_vector(S, x));
}

Matrix transform_congruent(const Matrix& S, const Matrix& Z) {
  return multiply(Z.transpose(), multiply(S, Z));
}

}  // namespace rootn
