#include "predictors/products.hpp"

#include <array>

#include "simd/packet.hpp"

namespace rootn {
namespace {

using simd::kLanes;
using simd::Packet;

constexpr int kPanelColumns = 96;
constexpr int kTileRows = 4, kTileColumns = 3;  // 12 sums and 4 operands fill 16 registers

/// The addresses of N columns from `first` on. The last column is repeated if they run out.
template <int N>
std::array<const double*, N> get_columns(const ColumnBlock& X, Index first) {
  std::array<const double*, N> columns;
  for (int k = 0; k < N; ++k)
    columns[k] = X.columns[std::min<Index>(first + k, X.columns.size() - 1)] + X.begin;
  return columns;
}

/// sums[i][j] = x[i]' z[j].
template <int M, int N>
[[gnu::noinline]] void compute_tile(const std::array<const double*, M>& x,
                                    const std::array<const double*, N>& z, int count,
                                    double (&sums)[M][N]) {
  Packet lanes[M][N] = {};
  int row = 0;
  for (; row + kLanes <= count; row += kLanes) {
    Packet right[N];
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) right[j] = simd::load(z[j] + row);
#pragma GCC unroll 8
    for (int i = 0; i < M; ++i) {
      const Packet left = simd::load(x[i] + row);
#pragma GCC unroll 4
      for (int j = 0; j < N; ++j) lanes[i][j] += left * right[j];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < M; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < N; ++j) sums[i][j] = simd::reduce_sum(lanes[i][j]);
  for (; row < count; ++row)
    for (int i = 0; i < M; ++i)
      for (int j = 0; j < N; ++j) sums[i][j] += x[i][row] * z[j][row];
}

void multiply_elements(const double* x, const double* w, int count, double* result) {
  int row = 0;
  for (; row + kLanes <= count; row += kLanes)
    simd::store(result + row, simd::load(x + row) * simd::load(w + row));
  for (; row < count; ++row) result[row] = x[row] * w[row];
}

}  // namespace

void multiply_block(const ColumnBlock& X, const double* b, double* result) {
  constexpr int kWidth = 8;  // columns per pass over the result
  const Index size = X.columns.size();
  std::fill_n(result, X.count, 0.0);
  for (Index first = 0; first < size; first += kWidth) {
    const auto x = get_columns<kWidth>(X, first);
    double factors[kWidth] = {};
    std::copy(b + first, b + std::min(size, first + kWidth), factors);
    int row = 0;
    for (; row + kLanes <= X.count; row += kLanes) {
      Packet sum = simd::load(result + row);
#pragma GCC unroll 8
      for (int k = 0; k < kWidth; ++k) sum += factors[k] * simd::load(x[k] + row);
      simd::store(result + row, sum);
    }
    for (; row < X.count; ++row)
      for (int k = 0; k < kWidth; ++k) result[row] += factors[k] * x[k][row];
  }
}

void add_transposed_product(const ColumnBlock& X, const double* w, double* result, Index stride) {
  constexpr int kWidth = 8;  // independent sums, which hide the latency of an addition
  const Index size = X.columns.size();
  for (Index first = 0; first < size; first += kWidth) {
    double sums[kWidth][1];
    compute_tile<kWidth, 1>(get_columns<kWidth>(X, first), {w}, X.count, sums);
    for (Index k = first; k < std::min(size, first + kWidth); ++k)
      result[k * stride] += sums[k - first][0];
  }
}

void add_weighted_product(const ColumnBlock& X, const double* w, const ColumnBlock& Z,
                          double* result, Index stride) {
  // The padding keeps the panel's columns in different cache sets.
  constexpr int kPanelStride = kProductBlockRows + 8;
  thread_local Vector storage(kPanelColumns * kPanelStride);
  double* const panel = storage.data();
  const Index x_size = X.columns.size(), z_size = Z.columns.size();
  const bool is_symmetric = X.columns.data() == Z.columns.data();
  for (Index first = 0; first < x_size; first += kPanelColumns) {
    const Index end = std::min(x_size, first + kPanelColumns);
    for (Index i = first; i < end; ++i)
      multiply_elements(X.columns[i] + X.begin, w, X.count, panel + (i - first) * kPanelStride);
    if (x_size == 1) return add_transposed_product(Z, panel, result, stride);
    for (Index j = 0; j < (is_symmetric ? end : z_size); j += kTileColumns) {
      const auto z = get_columns<kTileColumns>(Z, j);
      for (Index i = is_symmetric ? std::max(first, j) : first; i < end; i += kTileRows) {
        std::array<const double*, kTileRows> x;
        for (int k = 0; k < kTileRows; ++k)
          x[k] = panel + (std::min(i + k, end - 1) - first) * kPanelStride;
        double sums[kTileRows][kTileColumns];
        compute_tile<kTileRows, kTileColumns>(x, z, X.count, sums);
        for (Index b = j; b < std::min(z_size, j + kTileColumns); ++b)
          for (Index a = i; a < std::min(end, i + kTileRows); ++a)
            result[a + b * stride] += sums[a - i][b - j];
      }
    }
  }
}

}  // namespace rootn
