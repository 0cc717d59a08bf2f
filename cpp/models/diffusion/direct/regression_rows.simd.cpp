#include "models/diffusion/direct/regression_rows.hpp"

#include <utility>

#include "numerics/array_math.hpp"
#include "simd/math.hpp"

namespace rootn::sde {
namespace {

using simd::kLanes, simd::load, simd::Packet, simd::store;

constexpr int kBlockRows = 256;
constexpr int kTileSize = 4;  // its 10 sums and 4 operands fit in 16 registers

/// Adds the products of N columns of a block to the lower triangle of `gram`, of p rows.
template <int N>
void add_diagonal_tile(const double* block, int count, double* gram, int p) {
  Packet sums[N][N] = {};
  for (int row = 0; row < count; row += kLanes) {
    Packet x[N];
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) {
      x[i] = load(block + i * kBlockRows + row);
#pragma GCC unroll 4
      for (int j = 0; j <= i; ++j) sums[i][j] += x[i] * x[j];
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i)
#pragma GCC unroll 4
    for (int j = 0; j <= i; ++j) gram[i + p * j] += simd::reduce_sum(sums[i][j]);
}

/// `block` has p columns, which are padded with 0 to whole packets.
void add_block_gram(const double* block, int count, double* gram, int p) {
  constexpr decltype(&add_diagonal_tile<1>) kTileFunctions[kTileSize] = {
      add_diagonal_tile<1>, add_diagonal_tile<2>, add_diagonal_tile<3>, add_diagonal_tile<4>};
  for (int first = 0; first < p; first += kTileSize) {
    const int end = std::min(p, first + kTileSize);
    kTileFunctions[end - first - 1](block + first * kBlockRows, count, gram + first * (p + 1), p);
    for (int j = first; j < end; ++j)
      for (int i = end; i < p; ++i)
        gram[i + p * j] +=
            compute_dot_product(block + i * kBlockRows, block + j * kBlockRows, count);
  }
}

/// Writes the q + 1 columns whose products are summed. L is the size of g, or -1 if it varies.
template <RegressionSums kind, int L>
[[gnu::flatten]] void fill_block(const RegressionRows& rows, Index begin, int count,
                                 const double* __restrict natural, double* __restrict block) {
  const int k = rows.linear_count, q = k + (L < 0 ? rows.exponent_count : L);
  const Index stride = rows.stride;
  const double precision = kind == RegressionSums::scores ? std::exp(-natural[q]) : 1;
  const double* __restrict data = rows.data + begin;
  double* const last = block + q * kBlockRows;
  if (L) {  // in a loop of its own, since it needs every register
    for (int row = 0; row < count; row += kLanes) {
      Packet exponent = natural[k] * load(data + k * stride + row);
      for (int j = k + 1; j < q; ++j) exponent += natural[j] * load(data + j * stride + row);
      store(last + row, simd::exp(-0.5 * exponent));
    }
  }
  // Several packets at a time spread the cost of the short inner loops.
  constexpr int kWidth = kRegressionRowMultiple / kLanes;
  const auto for_each_packet = [](auto action) {
    [&]<int... t>(std::integer_sequence<int, t...>) {
      (action(t, t * kLanes), ...);
    }(std::make_integer_sequence<int, kWidth>());
  };
  for (int row = 0; row < count; row += kRegressionRowMultiple) {
    const double* x = data + row;
    Packet a[kWidth], b[kWidth];  // the factors of f, and of z and 1
    for_each_packet([&](int t, int i) { b[t] = load(x + q * stride + i); });
    for (int j = 0; j < k; ++j)
      for_each_packet([&](int t, int i) { b[t] += natural[j] * load(x + j * stride + i); });
    for_each_packet([&](int t, int i) {
      a[t] = L ? load(last + row + i) : simd::broadcast(1), b[t] *= a[t];
      if (kind == RegressionSums::scores)
        a[t] *= -precision * b[t], b[t] = precision / 2 * b[t] * b[t] - 0.5;
      store(last + row + i, b[t]);
    });
    const auto scale_column = [&](int j, const Packet* factors) {
      for_each_packet([&](int t, int i) {
        store(block + j * kBlockRows + row + i, factors[t] * load(x + j * stride + i));
      });
    };
    for (int j = 0; j < k; ++j) scale_column(j, a);
    for (int j = k; j < q; ++j) scale_column(j, b);
  }
  for (int j = 0; j <= q; ++j)
    for (int row = count; row % kLanes; ++row) block[j * kBlockRows + row] = 0;
}

}  // namespace

void add_regression_sums(const RegressionRows& rows, RegressionSums kind, const double* natural,
                         double* gram) {
  using enum RegressionSums;
  constexpr decltype(&fill_block<squares, 0>) kFillFunctions[2][3] = {
      {fill_block<squares, 0>, fill_block<squares, 1>, fill_block<squares, -1>},
      {fill_block<scores, 0>, fill_block<scores, 1>, fill_block<scores, -1>}};
  const int p = rows.linear_count + rows.exponent_count + 1;
  thread_local Vector block;
  if (block.size() < p * kBlockRows) block.resize(p * kBlockRows);
  for (Index begin = 0; begin < rows.rows; begin += kBlockRows) {
    const int count = std::min<Index>(kBlockRows, rows.rows - begin);
    kFillFunctions[int(kind)][std::min(rows.exponent_count, 2)](rows, begin, count, natural,
                                                                block.data());
    add_block_gram(block.data(), count, gram, p);
  }
}

}  // namespace rootn::sde
