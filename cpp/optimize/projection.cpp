#include "optimize/projection.hpp"

#include <algorithm>

#include "numerics/array_math.hpp"

namespace rootn {
namespace {

struct ProjectionOptions {
  /// A column that keeps a smaller fraction of its norm depends on the earlier ones. What is left
  /// of it is largely rounding error, which must not be fitted.
  double min_independent_fraction = 1e-11;
  /// The norm of the residuals is at least this fraction of the response's, so that H is finite.
  double min_residual_fraction = 1e-16;
  /// The operations of one evaluation, besides those on the rows.
  double call_cost = 4000;
};
constexpr ProjectionOptions kProjectionOptions;

double multiply_columns(const Matrix& A, Index i, const Matrix& B, Index j) {
  return compute_dot_product(A.col(i).data(), B.col(j).data(), A.rows());
}

/// The Euclidean norm of a column, without overflow or underflow.
double compute_column_norm(const Matrix& A, Index j) {
  const double sum = multiply_columns(A, j, A, j);
  if ((sum > 1e-280 && sum < 1e280) || std::isnan(sum)) return std::sqrt(sum);
  const double largest = A.col(j).cwiseAbs().maxCoeff();
  return largest > 1e-300 ? largest * (A.col(j) / largest).norm() : 0;
}

/// Removes from column j of A its component along the unit column i of Q, and returns its size.
double remove_component(Matrix& A, Index j, const Matrix& Q, Index i) {
  const double component = multiply_columns(Q, i, A, j);
  A.col(j) -= component * Q.col(i);
  return component;
}

/// The least-squares coefficients of the last column on the others, by modified Gram-Schmidt. The
/// last column becomes the residuals, and the others become orthonormal, or 0 if dependent.
Vector solve_least_squares(Matrix& columns) {
  const Index count = columns.cols() - 1;
  Matrix R = Matrix::Zero(count, count + 1);
  for (Index j = 0; j <= count; ++j) {
    for (Index i = 0; i < j; ++i) R(i, j) = remove_component(columns, j, columns, i);
    if (j == count) break;
    const double norm = compute_column_norm(columns, j);
    const bool is_dependent =
        norm <= kProjectionOptions.min_independent_fraction * R.col(j).cwiseAbs().maxCoeff();
    R(j, j) = is_dependent ? kInfinity : norm;
    columns.col(j) *= std::isinf(norm) ? kNaN : 1 / R(j, j);
  }
  Vector coefficients = R.col(count);
  for (Index j = count - 1; j >= 0; --j) {
    coefficients[j] /= R(j, j);
    for (Index i = 0; i < j; ++i) coefficients[i] -= R(i, j) * coefficients[j];
  }
  return coefficients;
}

}  // namespace

ProjectedLeastSquares::ProjectedLeastSquares(const RegressionProgram& program, const Table& table,
                                             const FeasibleSet& feasible_set)
    : program_(program),
      table_(table),
      model_feasible_set_(feasible_set),
      feasible_set_{extract_nonlinear(feasible_set.lower), extract_nonlinear(feasible_set.upper),
                    Matrix(0, size()), Vector(), Flags(size())} {
  for (Index k = 0; k < size(); ++k)
    feasible_set_.is_scale[k] = feasible_set.is_scale[program.rules[k].parameter_index];
}

Vector ProjectedLeastSquares::extract_nonlinear(const Vector& theta) const {
  Vector beta(size());
  for (Index k = 0; k < size(); ++k) beta[k] = theta[program_.rules[k].parameter_index];
  return beta;
}

Vector ProjectedLeastSquares::embed_nonlinear(const Vector& beta) const {
  Vector theta = Vector::Constant(model_feasible_set_.size(), kNaN);
  for (Index k = 0; k < size(); ++k) theta[program_.rules[k].parameter_index] = beta[k];
  return theta;
}

double ProjectedLeastSquares::estimate_evaluation_cost() const {
  const double column_count = program_.basis.row_outputs.size();
  return kProjectionOptions.call_cost +
         table_.rows * (program_.basis.estimate_row_cost() + 2 * column_count * (column_count + 1));
}

/// A linear parameter that leaves its bounds is fixed at the bound, and the others are solved
/// again.
ProjectedLeastSquares::Projection ProjectedLeastSquares::project(const Vector& beta) const {
  const std::vector<Index>& indices = program_.linear_indices;
  const Index count = indices.size();
  Projection result{embed_nonlinear(beta), Matrix(table_.rows, count + 1)};
  Vector& theta = result.theta;
  Matrix& columns = result.columns;
  for (bool is_feasible = false; !is_feasible;) {
    evaluate_tape(program_.basis, theta.data(), table_, nullptr, columns.data(), table_.rows);
    for (Index k = 0; k < count; ++k) {
      if (std::isnan(theta[indices[k]])) continue;
      columns.col(count) -= theta[indices[k]] * columns.col(k);
      columns.col(k).setZero();
    }
    const double response_norm = compute_column_norm(columns, count);
    const Vector alpha = solve_least_squares(columns);
    result.residual_norm = std::max(compute_column_norm(columns, count),
                                    kProjectionOptions.min_residual_fraction * response_norm);
    if (!alpha.allFinite() || !std::isfinite(result.residual_norm)) return result;

    is_feasible = true;
    for (Index k = 0; k < count && is_feasible; ++k) {
      const Index j = indices[k];
      const double clamped =
          std::clamp(alpha[k], model_feasible_set_.lower[j], model_feasible_set_.upper[j]);
      if (std::isnan(theta[j]) && clamped != alpha[k]) theta[j] = clamped, is_feasible = false;
    }
    for (Index k = 0; k < count && is_feasible; ++k)
      if (std::isnan(theta[indices[k]])) theta[indices[k]] = alpha[k];
  }
  result.value = -table_.rows * std::log(result.residual_norm);
  return result;
}

double ProjectedLeastSquares::compute_hessian(const Vector& beta, Vector& gradient,
                                              Matrix& hessian) const {
  const auto [theta, columns, residual_norm, value] = project(beta);
  gradient.setZero(size()), hessian.setZero(size(), size());
  if (!std::isfinite(value)) return kNaN;
  const Index row_count = table_.rows, linear_count = columns.cols() - 1;
  Matrix jacobian(row_count, size());
  evaluate_tape(program_.jacobian, theta.data(), table_, nullptr, jacobian.data(), row_count);
  const double precision = row_count / residual_norm / residual_norm;
  for (Index j = 0; j < size(); ++j) {
    for (Index i = 0; i < linear_count; ++i) remove_component(jacobian, j, columns, i);
    gradient[j] = precision * multiply_columns(jacobian, j, columns, linear_count);
    for (Index i = 0; i <= j; ++i)
      hessian(i, j) = hessian(j, i) = -precision * multiply_columns(jacobian, i, jacobian, j);
  }
  return value;
}

}  // namespace rootn
