#include "posterior/target/gaussian.hpp"

#include "base/linear_algebra.hpp"

namespace rootn::posterior {
namespace {

/// Scales a symmetric matrix to a unit diagonal, applies f to its eigenvalues, and scales it by
/// the diagonal to that power.
template <class Function>
Matrix with_eigenvalues(Matrix S, double power, Function f) {
  const Vector size = S.diagonal().cwiseAbs().cwiseMax(1e-300).cwiseSqrt();
  for (Index j = 0; j < S.cols(); ++j) S.col(j).array() /= size.array() * size[j];
  auto [values, vectors] = decompose_symmetric(S);
  for (Index j = 0; j < S.cols(); ++j) vectors.col(j) *= std::sqrt(f(values[j]));
  for (Index j = 0; j < S.cols(); ++j) vectors.row(j) *= std::pow(size[j], power);
  return multiply(vectors, vectors.transpose());
}

}  // namespace

Matrix select_rows(const Matrix& points, const std::vector<Index>& positions) {
  Matrix result(positions.size(), points.cols());
  for (Index j = 0; j < result.cols(); ++j)
    for (Index i = 0; i < result.rows(); ++i) result(i, j) = points(positions[i], j);
  return result;
}

Matrix positive_inverse(const Matrix& S) {
  return with_eigenvalues(S, -1, [](double value) { return 1 / std::max(std::abs(value), 1e-14); });
}

Gaussian::Gaussian(Vector middle, const Matrix& covariance)
    : centre(std::move(middle)), cov(covariance) {
  Cholesky factors(cov);
  if (factors.get_min_pivot() < 1e-14) {
    cov = with_eigenvalues(cov, 1, [](double value) { return std::max(value, 1e-13); });
    factors = Cholesky(cov);
  }
  L = factors.get_factor();
  log_volume = compute_log(L.diagonal()).sum();
}

Gaussian Gaussian::of(const Matrix& points, const Column& weights, const Gaussian* before,
                      double count) {
  const Index d = points.cols();
  const double kept = before ? count / (count + effective_size(weights)) : 0;
  if (kept == 1) return *before;
  const Vector w = weights / weights.sum();
  Vector mean(d);
  Matrix centred = points, cov(d, d);
  for (Index j = 0; j < d; ++j) {
    centred.col(j).array() -= mean[j] = w.dot(points.col(j));
    const Vector weighted = w.cwiseProduct(centred.col(j));
    for (Index i = 0; i <= j; ++i) cov(i, j) = cov(j, i) = weighted.dot(centred.col(i));
  }
  if (!before) return {mean, cov};
  return {mean + kept * (before->centre - mean), cov + kept * (before->cov - cov)};
}

Matrix Gaussian::unwhiten(const Matrix& white) const {
  Matrix points = transform_rows(white, L);
  for (Index j = 0; j < L.rows(); ++j) points.col(j).array() += centre[j];
  return points;
}

Column Gaussian::squared_distances(const Matrix& points) const {
  return whiten(points).rowwise().squaredNorm();
}

double Gaussian::distance(const Vector& point) const {
  return std::sqrt(squared_distances(point.transpose())[0]);
}

}  // namespace rootn::posterior
