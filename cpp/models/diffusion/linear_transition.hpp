// The distribution of one step of the linear system dY = (J Y + a + M s) ds + b dW, from Y = 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "numerics/matrix_exponential.hpp"

namespace rootn::sde {

/// Y(h) is normal, with mean F a + G M and covariance L D L':
///
///     F = int exp(J s) ds,   G = int exp(J s) (h - s) ds,   L D L' = int exp(J s) B exp(J's) ds.
///
/// The integrals are summed as series over a short step, which is then doubled up to h. Neither J
/// nor B need be invertible. Matrices are (m, m), by rows.
template <class T>
class Transition {
 public:
  using Square = std::vector<T>;

  explicit Transition(int m)
      : F(m * m),
        G(F),
        L(F),
        D(m),
        m_(m),
        power_(F),
        term_(F),
        P_(F),
        product_(F),
        diagonal_offsets_(m) {}

  Square F, G, L;  // L is read below its diagonal only
  std::vector<T> D;

  void compute(const T* J, const T* B, double h) {
    double norm = 0;
    for (int i = 0; i < m_ * m_; ++i) norm += std::abs(double(J[i])) * h;
    // The series are short once the norm is below 1/4.
    const int squaring_count = norm < 1e100 ? count_squarings(4 * norm) : 0;
    const double fraction = compute_step_fraction(squaring_count);
    h *= fraction;
    sum_series(J, B, h, std::min(norm * fraction, 1.0));
    if (squaring_count) {
      multiply(J, F.data(), P_);
      add_identity(m_, P_.data(), diagonal_offsets_.data());
    }
    for (int k = 0; k < squaring_count; ++k, h *= 2) double_step(h);
    factorize();
  }

  /// Kessler's expansion instead: F = h, G = h^2 / 2 and L D L' = h S B^-1 S, for S = B + h C / 2.
  void expand(const T* C, const T* B, double h) {
    for (int i = 0; i < m_ * m_; ++i) {
      F[i] = i % (m_ + 1) ? 0 : h, G[i] = h / 2 * F[i];
      L[i] = B[i], term_[i] = B[i] + h / 2 * C[i];
    }
    factorize();
    for (int k = 0; k < m_; ++k) {  // Each row of S becomes one of L^-1 S.
      const T weight = h * (1.0 / D[k]);
      for (int j = 0; j < m_; ++j) {
        for (int i = 0; i < k; ++i) term_[k * m_ + j] -= L[k * m_ + i] * term_[i * m_ + j];
        power_[j * m_ + k] = weight * term_[k * m_ + j];
      }
    }
    multiply(power_.data(), term_.data(), L);
    factorize();
  }

 private:
  /// The covariance is gathered in L.
  void sum_series(const T* J, const T* B, double h, double norm) {
    for (int i = 0; i < m_ * m_; ++i) {
      F[i] = power_[i] = i % (m_ + 1) ? 0 : h;
      G[i] = h / 2 * F[i];
      L[i] = term_[i] = h * B[i];
    }
    // Where J is 0, derivatives need two terms, and a noise that passes through every state 2 m.
    double size = 1;
    for (int k = 2; k <= 2 * m_ + 2 || size > 1e-15; size *= 2 * norm / k++) {
      multiply(J, power_.data(), product_);
      for (int i = 0; i < m_ * m_; ++i) {
        F[i] += power_[i] = h / k * product_[i];
        G[i] += h / (k + 1) * power_[i];
      }
      multiply(J, term_.data(), product_);
      for (int i = 0; i < m_; ++i)
        for (int j = 0; j < m_; ++j)
          L[i * m_ + j] += term_[i * m_ + j] =
              h / k * (product_[i * m_ + j] + product_[j * m_ + i]);
    }
  }

  /// From h to 2 h:  G += P G + h F,  F += P F,  L += P L P',  with P = exp(J h).
  void double_step(double h) {
    multiply(P_.data(), G.data(), product_);
    for (int i = 0; i < m_ * m_; ++i) G[i] += product_[i] + h * F[i];
    multiply(P_.data(), F.data(), product_);
    for (int i = 0; i < m_ * m_; ++i) F[i] += product_[i];
    multiply(P_.data(), L.data(), product_);
    for (int i = 0; i < m_; ++i)
      for (int j = 0; j < m_; ++j) term_[j * m_ + i] = product_[i * m_ + j];
    add_matrix_product(m_, P_.data(), term_.data(), L.data());
    square_exponential(m_, P_.data(), diagonal_offsets_.data(), product_.data());
  }

  /// A state that the earlier ones determine gets a variance of 0.
  void factorize() {
    for (int i = 0; i < m_; ++i) {
      T* row = &L[i * m_];
      const double marginal_variance = double(row[i]);
      for (int j = 0; j <= i; ++j) {
        for (int k = 0; k < j; ++k) row[j] -= row[k] * L[j * m_ + k] * D[k];
        if (j < i) row[j] = double(D[j]) ? row[j] * (1.0 / D[j]) : T(0);
      }
      D[i] = double(row[i]) < 1e-14 * marginal_variance ? T(0) : row[i];
    }
  }

  void multiply(const T* A, const T* X, Square& out) const {
    assign_matrix_product(m_, A, X, out.data());
  }

  int m_;
  Square power_, term_, P_, product_;
  std::vector<T> diagonal_offsets_;
};

}  // namespace rootn::sde
