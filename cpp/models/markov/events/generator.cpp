#include "models/markov/events/generator.hpp"

#include "base/linear_algebra.hpp"
#include "numerics/root.hpp"

namespace rootn::hmm {

namespace {

/// Whether `decay` exceeds every eigenvalue of A: if so, elimination meets only negative pivots.
bool dominates(double decay, RowMatrix A) {
  A.diagonal().array() -= decay;
  for (Index k = 0; k < A.rows(); ++k) {
    if (!(A(k, k) < 0)) return false;
    for (Index i = k + 1; i < A.rows(); ++i) A.row(i) -= A(i, k) / A(k, k) * A.row(k);
  }
  return true;
}

}  // namespace

EventData::EventData(const Process& given, Gaps data)
    : process(given), gaps(std::move(data)), longest(gaps.lengths.maxCoeff()) {
  marked = (gaps.events.array() > 0).select(gaps.lengths.cwiseAbs(), -gaps.lengths.cwiseAbs());
  const auto& indices = process.intensities.indices;
  for (int i = 0; i < indices.rows(); ++i)
    for (int j = 0; j < indices.cols(); ++j) {
      if (indices(i, j) < 0) continue;
      MatrixDirection& direction = directions.emplace_back(MatrixDirection{{{i, i, -1}}});
      if (i != j) direction.entries.push_back({i, j, 1});
      parameters.push_back(indices(i, j)), rate_of.push_back(i == j ? i : -1);
    }
}

TwoStateSpectrum::TwoStateSpectrum(const RowMatrix& A) : up(A(0, 1)), down(A(1, 0)) {
  const double half_difference = std::abs(A(0, 0) - A(1, 1)) / 2;
  const double coupling = std::sqrt(up) * std::sqrt(down);
  const double root = std::hypot(half_difference, coupling);
  const double shift = coupling > 0 ? coupling * (coupling / (root + half_difference)) : 0;
  leading_eigenvalue = std::max(A(0, 0), A(1, 1)) + shift;
  eigenvalue_gap = std::max(2 * root, 1e-290);
  const double min_weight = shift / eigenvalue_gap;
  weights[0] = A(0, 0) < A(1, 1) ? min_weight : 1 - min_weight;
  weights[1] = A(0, 0) < A(1, 1) ? 1 - min_weight : min_weight;
}

ScaledGenerator::ScaledGenerator(const EventData& event_data, const Vector& theta)
    : A(event_data.process.intensities.at(theta)) {
  const bool is_valid = (A.array() >= 0).all();
  rates = A.diagonal();
  A.diagonal() = -A.rowwise().sum().eval();
  const double lower = std::max(A.diagonal().maxCoeff(), -rates.maxCoeff());
  // An error of this size changes the scale of the longest gap's step by only e^4.
  const double tolerance = 4 / event_data.longest;
  decay = -rates.minCoeff();
  if (A.rows() == 2) {
    decay = two_states.emplace(A).leading_eigenvalue;
  } else if (decay - lower > tolerance) {
    const auto evaluate = [&](double x) { return RootEvaluation{dominates(x, A)}; };
    decay = find_root(evaluate, lower, decay, kNaN, {tolerance, /* max_iterations */ 100}).upper;
  }
  A.diagonal().array() -= decay;
  unit = !is_valid ? kNaN : rates.maxCoeff() > 0 ? rates.maxCoeff() : 1;
  rates /= unit;
}

Matrix build_generator_map(const Process& process) {
  const int n = process.states();
  Matrix map = Matrix::Zero(n * n, process.parameters + 1);
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) {
      const int index = process.intensities.indices(i, j);
      const Index column = index < 0 ? process.parameters : index;
      const double factor = i == j ? 0 : index < 0 ? process.intensities.known(i, j) : 1;
      map(i * n + j, column) += factor, map(i * n + i, column) -= factor;
    }
  return map;
}

Matrix evaluate_affine_map(const Matrix& map, const Vector& theta) {
  Vector values = multiply_vector(map.leftCols(theta.size()), theta) + map.col(theta.size());
  for (double& value : values)
    if (value < 0 && value > -1e-12) value = 0;
  return values.transpose();
}

}  // namespace rootn::hmm
