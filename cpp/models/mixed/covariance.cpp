#include "models/mixed/covariance.hpp"

namespace rootn::mixed {
namespace {

/// A pivot of the correlations this close to 0 is rounding error.
constexpr double kPivotTolerance = 1e-12;

/// The index among the entries of the correlation of effects a > b.
int get_correlation_index(int a, int b, int q) { return q + b * (2 * q - b - 1) / 2 + a - b - 1; }

}  // namespace

CovarianceFactor::CovarianceFactor(const Vector& entries, int effect_count) : q_(effect_count) {
  for (int a = 0; a < q_; ++a) {
    sds_[a] = entries[a];
    for (int b = 0; b <= a; ++b) {
      double x = a == b ? 1 : entries[get_correlation_index(a, b, q_)];
      for (int k = 0; k < b; ++k) x -= C_[a][k] * C_[b][k];
      if (a == b)
        C_[a][a] = std::abs(x) < kPivotTolerance ? 0 : std::sqrt(x);
      else
        C_[a][b] = C_[b][b] ? x / C_[b][b] : x * x < kPivotTolerance ? 0 : kNaN;
    }
  }
}

double CovarianceFactor::get_min_pivot() const {
  double pivot = 1;
  for (int a = 0; a < q_; ++a) pivot = std::min(pivot, C_[a][a] * C_[a][a]);
  return pivot;
}

Vector CovarianceFactor::scale_rows(const Square& M, const Point& factors) const {
  Vector result(q_ * (q_ + 1) / 2);
  for (int a = 0, k = 0; a < q_; ++a)
    for (int b = 0; b <= a; ++b) result[k++] = factors[a] * M[a][b];
  return result;
}

Vector CovarianceFactor::get_factor() const { return scale_rows(C_, sds_); }

/// The lower triangular X with X C' + C X' = `change`.
Square CovarianceFactor::solve_factor_change(const Square& change) const {
  Square X{};
  for (int a = 0; a < q_; ++a) {
    for (int b = 0; b <= a; ++b) {
      double x = change[a][b];
      for (int k = 0; k <= b; ++k) x -= X[a][k] * C_[b][k] + C_[a][k] * X[b][k];
      X[a][b] = x / (a == b ? 2 * C_[b][b] : C_[b][b]);
    }
  }
  return X;
}

/// The derivative of C in entry i, which is a correlation.
Square CovarianceFactor::differentiate_correlation_factor(int i) const {
  Square change{};
  for (int a = 0; a < q_; ++a)
    for (int b = 0; b < a; ++b) change[a][b] = get_correlation_index(a, b, q_) == i;
  return solve_factor_change(change);
}

Vector CovarianceFactor::differentiate(int i) const {
  if (i >= q_) return scale_rows(differentiate_correlation_factor(i), sds_);
  Point unit{};
  unit[i] = 1;
  return scale_rows(C_, unit);
}

Vector CovarianceFactor::differentiate(int i, int j) const {
  if (i > j) std::swap(i, j);
  Point unit{};
  if (j < q_) return scale_rows(C_, unit);
  const Square Y = differentiate_correlation_factor(j);
  if (i < q_) return unit[i] = 1, scale_rows(Y, unit);
  const Square X = differentiate_correlation_factor(i);
  Square change{};
  for (int a = 0; a < q_; ++a)
    for (int b = 0; b <= a; ++b)
      for (int k = 0; k <= b; ++k) change[a][b] -= X[a][k] * Y[b][k] + Y[a][k] * X[b][k];
  return scale_rows(solve_factor_change(change), sds_);
}

Vector compute_covariance_entries(const Vector& factor, int q) {
  Square L{};
  for (int a = 0, k = 0; a < q; ++a)
    for (int b = 0; b <= a; ++b) L[a][b] = factor[k++];
  const auto compute_product = [&](int a, int b) {
    return L[a][0] * L[b][0] + L[a][1] * L[b][1] + L[a][2] * L[b][2] + L[a][3] * L[b][3];
  };
  Vector entries(factor.size());
  for (int a = 0; a < q; ++a) entries[a] = std::sqrt(compute_product(a, a));

  // An effect that is 0 takes the direction of the largest.
  Index largest;
  if (!entries.head(q).maxCoeff(&largest)) L[largest][0] = 1;
  for (int a = 0; a < q; ++a)
    if (!entries[a]) L[a] = L[largest];
  for (int a = 0; a < q; ++a) {
    for (int b = 0; b < a; ++b) {
      const double x =
          compute_product(a, b) / std::sqrt(compute_product(a, a) * compute_product(b, b));
      entries[get_correlation_index(a, b, q)] = 1 - x * x < kPivotTolerance ? std::round(x) : x;
    }
  }
  return entries;
}

}  // namespace rootn::mixed
