#include "posterior/target/prior.hpp"

#include "base/linear_algebra.hpp"
#include "formula/table.hpp"

namespace rootn::posterior {

LogDensityTable::Jet LogDensityTable::at(double x) const {
  const Index pieces = coefficients.rows();
  if (!(x >= edges[0] && x <= edges[pieces])) return {-kInfinity, 0, 0};
  const Index k = std::upper_bound(&edges[1], &edges[pieces], x) - &edges[1];
  const double scale = 2 / (edges[k + 1] - edges[k]), t = (x - edges[k]) * scale - 1;
  double value = 0, derivative = 0, curvature = 0;
  for (Index i = coefficients.cols(); i--;) {
    curvature = curvature * t + 2 * derivative;
    derivative = derivative * t + value;
    value = value * t + coefficients(k, i);
  }
  return {value, derivative * scale, curvature * scale * scale};
}

Column Prior::values(const Matrix& thetas) const {
  Column result = Column::Zero(thetas.rows());
  if (by_row) result = evaluate_rows(*by_row, thetas);
  for (const LogDensityTable& table : tables)
    for (Index i = 0; i < result.size(); ++i)
      result[i] += table.at(thetas(i, table.parameter)).value;
  return result;
}

double Prior::add_derivatives(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  const Index p = theta.size();
  double total = 0;
  if (derivatives) {
    Vector all(derivatives->scalar_outputs.size());
    Evaluator(*derivatives, theta.data()).run_epilogue(all.data());
    total = all[0];
    gradient += all.segment(1, p);
    hessian += unpack_symmetric(all.data() + 1 + p, p);
  }
  for (const LogDensityTable& table : tables) {
    const Index j = table.parameter;
    const auto [value, derivative, curvature] = table.at(theta[j]);
    total += value, gradient[j] += derivative, hessian(j, j) += curvature;
  }
  return total;
}

Matrix evaluate_rows(const Tape& tape, const Matrix& points, double scalar) {
  Table table{{}, points.rows()};
  for (Index j = 0; j < points.cols(); ++j) table.columns.push_back(points.col(j).data());
  Matrix result(points.rows(), tape.row_outputs.size());
  evaluate_tape(tape, &scalar, table, nullptr, result.data(), points.rows());
  return result;
}

}  // namespace rootn::posterior
