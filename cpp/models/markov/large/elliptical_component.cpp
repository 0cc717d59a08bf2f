#include "models/markov/large/elliptical_component.hpp"

#include <numbers>

#include "base/linear_algebra.hpp"
#include "base/special_functions.hpp"

namespace rootn::hmm::large {
namespace {

/// The transposed inverse of a lower triangular L, by forward substitution.
Matrix invert_transposed(const Matrix& L) {
  const Index size = L.rows();
  Matrix result = Matrix::Zero(size, size);
  for (Index i = 0; i < size; ++i) {
    double* const column = &result(0, i);
    column[i] = 1;
    for (Index k = 0; k < i; ++k)
      for (Index j = 0; j <= k; ++j) column[j] -= L(i, k) * result(j, k);
    for (Index j = 0; j <= i; ++j) column[j] /= L(i, i);
  }
  return result;
}

/// log Gamma(a + h) - log Gamma(a) - h log a. Stirling's series avoids cancellation for a large a.
double compute_log_gamma_ratio(double a, double h) {
  if (a < 1e3) return log_gamma(0, a + h) - log_gamma(0, a) - h * std::log(a);
  return (a + h - 0.5) * std::log1p(h / a) - h - h / (12 * a * (a + h));
}

}  // namespace

EllipticalComponent::EllipticalComponent(Vector center, const Vector& scales, double degrees)
    : location(std::move(center)), df(degrees), spreads(location.size()) {
  const Index size = location.size();
  if (scales.size() == size) {
    for (Matrix* matrix : {&scale, &precision, &whitening}) matrix->resize(size, 1);
    for (Index d = 0; d < size; ++d) {
      spreads[d] = scales[d] > 0 ? scales[d] : kNaN;
      scale(d) = scales[d] * scales[d], precision(d) = 1 / scale(d), whitening(d) = 1 / scales[d];
    }
  } else {
    scale.resize(size, size);
    for (Index i = 0, k = 0; i < size; ++i)
      for (Index j = i; j < size; ++j) scale(i, j) = scale(j, i) = scales[k++];
    const Cholesky cholesky(scale);
    const Matrix factor = cholesky.get_factor();
    for (Index d = 0; d < size; ++d) spreads[d] = cholesky.get_min_pivot() ? factor(d, d) : kNaN;
    whitening = invert_transposed(factor);
    precision = multiply(whitening, whitening.transpose());
  }
  for (const double spread : spreads) log_determinant += 2 * std::log(spread);
  if (!(df > 0)) log_determinant = kNaN;
}

double EllipticalComponent::compute_log_normalizer(Index entry_count, double log_det) const {
  const double normal = -0.5 * (entry_count * std::log(2 * std::numbers::pi) + log_det);
  return std::isinf(df) ? normal : normal + compute_log_gamma_ratio(df / 2, entry_count / 2.0);
}

double EllipticalComponent::compute_log_density(Index entry_count, double log_det,
                                                double squared_distance) const {
  const double decay =
      std::isinf(df) ? squared_distance : (df + entry_count) * std::log1p(squared_distance / df);
  return compute_log_normalizer(entry_count, log_det) - decay / 2;
}

double EllipticalComponent::compute_df_score_offset(Index entry_count) const {
  return (log_gamma(1, (df + entry_count) / 2) - log_gamma(1, df / 2) - entry_count / df) / 2;
}

void EllipticalComponent::complete_row(const double* row, CompletedRow& result) const {
  const Index size = location.size();
  Vector& residual = result.residual;
  std::vector<Index>& missing = result.missing;
  residual.resize(size), missing.clear();
  for (Index d = 0; d < size; ++d) {
    if (std::isnan(row[d])) missing.push_back(d);
    residual[d] = std::isnan(row[d]) ? 0 : row[d] - location[d];
  }
  const Index count = missing.size();
  result.log_determinant = log_determinant, result.squared_distance = 0;
  if (!is_full()) {
    result.conditional_scale.resize(count, 1);
    for (Index a = 0; a < count; ++a)
      result.log_determinant -= std::log(result.conditional_scale(a) = scale(missing[a]));
    for (Index d = 0; d < size; ++d)
      result.squared_distance += residual[d] * residual[d] * precision(d);
    return;
  }
  // With K the precision, the missing entries M have the mean -inverse(K_MM) K_MO r_O.
  Matrix block(count, count);
  Vector coupling(count);
  for (Index a = 0; a < count; ++a) {
    coupling[a] = -precision.col(missing[a]).dot(residual);
    for (Index b = 0; b < count; ++b) block(a, b) = precision(missing[a], missing[b]);
  }
  const Cholesky cholesky(std::move(block));
  const Matrix factor = cholesky.get_factor();
  const Vector means = cholesky.solve(std::move(coupling));
  result.conditional_scale = cholesky.compute_inverse();
  for (Index a = 0; a < count; ++a)
    residual[missing[a]] = means[a], result.log_determinant += 2 * std::log(factor(a, a));
  result.squared_distance = multiply_transposed(whitening, residual).squaredNorm();
}

}  // namespace rootn::hmm::large
