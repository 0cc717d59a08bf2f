#include "models/state_space/nonlinear/point_sets.hpp"

#include <cmath>

#include "numerics/array_math.hpp"

namespace rootn::filtering {
namespace {

/// A smaller pivot, relative to its diagonal entry, is rounding error.
constexpr double kMinRelativePivot = 1e-13;

}  // namespace

void Moments::compute(const Matrix& points, const Vector& weights) {
  const Index count = points.rows(), m = points.cols();
  mean.resize(m), covariance.resize(m, m), deviations_.resize(count, m + 1);
  double* const weighted = &deviations_(0, m);
  for (Index j = 0; j < m; ++j) {
    const double* x = &points(0, j);
    double* deviations = &deviations_(0, j);
    for (Index q = 0; q < count; ++q) deviations[q] = weights[q] ? x[q] : 0;
    const double center = mean[j] = compute_dot_product(deviations, weights.data(), count);
    for (Index q = 0; q < count; ++q) weighted[q] = weights[q] * (deviations[q] -= center);
    for (Index k = 0; k <= j; ++k)
      covariance(j, k) = covariance(k, j) =
          compute_dot_product(weighted, &deviations_(0, k), count);
  }
}

bool factor_semidefinite(const Matrix& S, Matrix& L) {
  L.setZero(S.rows(), S.rows());
  bool is_definite = true;
  for (Index j = 0; j < S.rows(); ++j) {
    for (Index i = j; i < S.rows(); ++i) {
      double remainder = S(i, j);
      for (Index k = 0; k < j; ++k) remainder -= L(i, k) * L(j, k);
      if (i == j && remainder <= kMinRelativePivot * std::abs(S(j, j))) {
        is_definite = false;
        break;
      }
      L(i, j) = i == j ? std::sqrt(remainder) : remainder / L(j, j);
    }
  }
  return is_definite;
}

void solve_lower(const Matrix& L, double* x) {
  for (Index i = 0; i < L.rows(); ++i) {
    for (Index k = 0; k < i; ++k) x[i] -= L(i, k) * x[k];
    x[i] = L(i, i) ? x[i] / L(i, i) : 0;
  }
}

void solve_lower_transposed(const Matrix& L, double* x) {
  for (Index i = L.rows(); i--;) {
    for (Index k = i + 1; k < L.rows(); ++k) x[i] -= L(k, i) * x[k];
    x[i] = L(i, i) ? x[i] / L(i, i) : 0;
  }
}

void transform_points(const Matrix& sources, const Matrix& A, const Vector& center,
                      Matrix& points) {
  const Index count = sources.rows();
  for (Index j = 0; j < A.rows(); ++j) {
    double* x = &points(0, j);
    std::fill_n(x, count, center[j]);
    for (Index k = 0; k < A.cols(); ++k)
      if (const double factor = A(j, k), *source = &sources(0, k); factor)
        for (Index q = 0; q < count; ++q) x[q] += factor * source[q];
  }
}

void evaluate_points(Evaluator& evaluator, const std::vector<const double*>& columns,
                     Matrix& outputs) {
  for (Index begin = 0, count; begin < outputs.rows(); begin += count) {
    count = std::min<Index>(outputs.rows() - begin, evaluator.get_block_size());
    evaluator.run_block(columns.data(), begin, count);
    for (Index k = 0; k < outputs.cols(); ++k)
      std::copy_n(evaluator.get_row_output(k), count, &outputs(begin, k));
  }
}

std::vector<const double*> get_columns(const Matrix& points) {
  std::vector<const double*> columns;
  for (Index k = 0; k < points.cols(); ++k) columns.push_back(&points(0, k));
  return columns;
}

double normalize_log_weights(Vector& weights) {
  double maximum = -kInfinity, sum = 0;
  for (const double weight : weights) maximum = std::max(maximum, weight);
  Column exponents(weights.size());
  for (Index q = 0; q < weights.size(); ++q)
    exponents[q] = std::isnan(weights[q]) ? -kInfinity : weights[q] - maximum;
  exponents = compute_exp(std::move(exponents));
  for (const double value : exponents) sum += value;
  for (Index q = 0; q < weights.size(); ++q) weights[q] = exponents[q] / sum;
  return maximum + std::log(sum);
}

}  // namespace rootn::filtering
