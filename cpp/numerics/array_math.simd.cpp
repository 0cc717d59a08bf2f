#include "numerics/array_math.hpp"

#include "simd/math.hpp"

namespace rootn {
namespace {

using simd::kLanes;
using simd::Packet;

/// Applies a function of a packet to every element, so that none depends on its position.
template <class Function>
Column map_packets(Column x, Function function) {
  Index i = 0;
  for (; i + kLanes <= x.size(); i += kLanes) simd::store(&x[i], function(simd::load(&x[i])));
  if (i < x.size()) {
    double remainder[kLanes] = {};
    std::copy(&x[i], x.data() + x.size(), remainder);
    simd::store(remainder, function(simd::load(remainder)));
    std::copy_n(remainder, x.size() - i, &x[i]);
  }
  return x;
}

/// y += factor x.
void add_multiple(double factor, const double* x, Index size, double* y) {
  Vector::Map(y, size) += factor * Vector::Map(x, size);
}

}  // namespace

Column compute_exp(Column x) {
  return map_packets(std::move(x), [](Packet v) {
    const Packet limit = simd::broadcast(-700);
    return simd::select(simd::is_less_equal(limit, v), simd::exp(simd::maximum(v, limit)),
                        simd::broadcast(0));
  });
}

Column compute_log(Column x) {
  return map_packets(std::move(x), [](Packet v) { return simd::log(v); });
}

Column compute_log1p(Column x) {
  return map_packets(std::move(x), [](Packet v) { return simd::log1p(v); });
}

Column compute_expm1(Column x) {
  return map_packets(std::move(x), [](Packet v) { return simd::expm1(v); });
}

Column compute_sin(Column x) {
  return map_packets(std::move(x), [](Packet v) { return simd::sin(v); });
}

Column compute_cos(Column x) {
  return map_packets(std::move(x), [](Packet v) { return simd::cos(v); });
}

double compute_dot_product(const double* x, const double* y, Index size) {
  return Vector::Map(x, size).dot(Vector::Map(y, size));
}

void copy_without_nan(const double* source, Index size, double* destination) {
  for (Index i = 0; i < size; ++i) destination[i] = source[i] == source[i] ? source[i] : 0;
}

Matrix scale_rows(const Matrix& points, const Column& factors) {
  const Index n = points.rows();
  Matrix result(n, points.cols());
  for (Index j = 0; j < points.cols(); ++j) {
    const double *x = points.data() + j * n, *factor = factors.data();
    double* y = result.data() + j * n;
    for (Index i = 0; i < n; ++i) y[i] = factor[i] * x[i];
  }
  return result;
}

Matrix transform_rows(const Matrix& points, const Matrix& M) {
  const Index n = points.rows();
  Matrix result = Matrix::Zero(n, M.rows());
  for (Index i = 0; i < M.rows(); ++i)
    for (Index j = 0; j < M.cols(); ++j)
      if (M(i, j)) add_multiple(M(i, j), points.data() + j * n, n, result.data() + i * n);
  return result;
}

Matrix whiten_rows(const Matrix& points, const Vector& centre, const Matrix& L) {
  const Index n = points.rows();
  Matrix result(n, points.cols());
  for (Index j = 0; j < L.rows(); ++j) {
    const double *x = points.data() + j * n, shift = centre[j], scale = 1 / L(j, j);
    double* y = result.data() + j * n;
    for (Index i = 0; i < n; ++i) y[i] = x[i] - shift;
    for (Index k = 0; k < j; ++k) add_multiple(-L(j, k), result.data() + k * n, n, y);
    for (Index i = 0; i < n; ++i) y[i] *= scale;
  }
  return result;
}

Flags find_rows_in_box(const Matrix& points, const Vector& lower, const Vector& upper) {
  const Index n = points.rows();
  Flags result = Flags::Constant(n, true);
  for (Index j = 0; j < points.cols(); ++j) {
    const double *x = points.data() + j * n, low = lower[j], high = upper[j];
    bool* is_inside = result.data();
    for (Index i = 0; i < n; ++i) is_inside[i] &= (x[i] > low) & (x[i] < high);
  }
  return result;
}

}  // namespace rootn
