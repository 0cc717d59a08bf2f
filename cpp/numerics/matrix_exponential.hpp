// The matrix exponential by scaling and squaring: exp(A) = exp(A / 2^s)^(2^s), with a Taylor series
// for the scaled matrix.
//
// A diagonal entry near 1 is carried as its difference from 1, so a slow state loses no accuracy in
// the many squarings that a fast state needs. If A has no negative entry off its diagonal, squaring
// adds only positive numbers, so even the smallest entries keep their relative accuracy.
//
// The steps below serve doubles, packets and jets. Matrices are n * n numbers, row by row.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/types.hpp"

namespace rootn {

/// The derivative of A in one parameter, as its nonzero entries.
struct MatrixDirection {
  struct Entry {
    int row, column;
    double factor;
  };
  std::vector<Entry> entries;
};

/// The least s >= 0 with norm / 2^s < 1; 0 if `norm` is not finite.
inline int count_squarings(double norm) {
  const int exponent = int(std::bit_cast<std::uint64_t>(norm) >> 52 & 2047) - 1022;
  return exponent > 0 && exponent < 1023 ? exponent : 0;
}

/// 2^-s, without a call to the C library.
inline double compute_step_fraction(int squaring_count) {
  return std::bit_cast<double>(std::uint64_t(1023 - squaring_count) << 52);
}

/// product = X Y.
template <class T>
EIGEN_ALWAYS_INLINE void assign_matrix_product(int n, const T* X, const T* Y, T* product) {
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) {
      T entry = X[i * n] * Y[j];
      for (int k = 1; k < n; ++k) entry += X[i * n + k] * Y[k * n + j];
      product[i * n + j] = entry;
    }
}

/// sum += X Y.
template <class Entry, class T>
EIGEN_ALWAYS_INLINE void add_matrix_product(int n, const Entry* X, const T* Y, T* sum) {
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) {
      T entry = sum[i * n + j];
      for (int k = 0; k < n; ++k) entry += X[i * n + k] * Y[k * n + j];
      sum[i * n + j] = entry;
    }
}

/// Turns exp(A) - I into exp(A), and saves the former's diagonal in `diagonal_offsets`.
template <class T>
EIGEN_ALWAYS_INLINE void add_identity(int n, T* P, T* diagonal_offsets) {
  for (int i = 0; i < n; ++i) {
    diagonal_offsets[i] = P[i * (n + 1)];
    P[i * (n + 1)] = diagonal_offsets[i] + 1.0;
  }
}

/// Turns P = exp(A) into exp(2 A).
template <class T>
EIGEN_ALWAYS_INLINE void square_exponential(int n, T* P,
                                            T* diagonal_offsets,  // (n)     P_ii - 1
                                            T* workspace) {       // (n, n)
  for (int i = 0; i < n; ++i) {
    T offset = diagonal_offsets[i] * (diagonal_offsets[i] + 2.0);
    for (int j = 0; j < n; ++j)
      if (j != i) offset += P[i * n + j] * P[j * n + i];
    diagonal_offsets[i] = offset;
  }
  assign_matrix_product(n, P, P, workspace);
  for (int c = 0; c < n * n; ++c) P[c] = workspace[c];
  for (int i = 0; i < n; ++i) {
    T &diagonal = P[i * (n + 1)], &offset = diagonal_offsets[i];
    const auto is_near_one = offset > -0.5;
    diagonal = is_near_one ? offset + 1.0 : diagonal;
    offset = is_near_one ? offset : diagonal - 1.0;
  }
}

/// The largest sum of absolute values in a row.
double compute_row_norm(const RowMatrix& A);

/// (count, n * n): row k - 1 is (A / norm)^k / k!. Dividing by the norm prevents overflow.
RowMatrix compute_taylor_coefficients(const RowMatrix& A, double norm, int count);

}  // namespace rootn
