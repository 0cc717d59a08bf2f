// The transition in closed form, for a diagonal A with negative entries a_i. With
// E_i = exp(a_i h) - 1, it is G_ii = E_i / a_i and Q_ij = (E_i + E_j + E_i E_j) B_ij / (a_i + a_j).
#pragma once

#include <cmath>

#include "models/state_space/kalman/transition.hpp"

namespace rootn::kalman {

/// exp(x) - 1 for x <= 0. SIMD sources specialise it for their number types.
template <class T>
T compute_decay(const T& x);

template <>
inline double compute_decay(const double& x) {
  return std::expm1(x);
}

template <class T, class Size>
class DiagonalDiscretization {
 public:
  explicit DiagonalDiscretization(Size m)
      : m_(m), a_(m), inverse_(m), E_(m), a_bar_(m), inverse_bar_(m), C_(m), C_bar_(m) {}

  /// A and B are consecutive in `entries`. Returns false unless each a_i is under -min_rate.
  bool set_dynamics(const T* entries, double min_rate) {
    for (int i = 0; i < m_; ++i) {
      a_[i] = entries[i * (m_ + 1)];
      if (!(get_value(a_[i]) < -min_rate)) return false;
      inverse_[i] = 1.0 / a_[i];
      for (int j = 0; j <= i; ++j)
        C_(j, i) = C_(i, j) = entries[(m_ + i) * m_ + j] * (1.0 / (a_[i] + a_[j]));
    }
    return true;
  }

  template <class Step>
  void compute_transition(Step step, Transition<T, Size>& result) {
    if constexpr (std::is_same_v<Step, double>) step_ = step;
    for (int i = 0; i < m_; ++i) E_[i] = compute_decay<T>(a_[i] * step);
    write_transition(result);
  }

  void compute_stationary(Transition<T, Size>& result) {
    step_ = 0;
    for (int i = 0; i < m_; ++i) E_[i] = T{} + -1.0;
    write_transition(result);
  }

  /// Accumulates the adjoint of the last transition that was computed.
  void add_adjoint(const Transition<T, Size>& bar) {
    for (int i = 0; i < m_; ++i) {
      T weighted_sum{};
      for (int j = 0; j < m_; ++j) {
        const T F = E_[j] + 1.0;
        weighted_sum += bar.Q(i, j) * C_(i, j) * F;
        if (j <= i) C_bar_(i, j) += bar.Q(i, j) * (E_[i] * F + E_[j]);
      }
      const T E_bar = bar.F(i, i) + bar.G(i, i) * inverse_[i] + weighted_sum * 2.0;
      a_bar_[i] += E_bar * (E_[i] + 1.0) * step_;
      inverse_bar_[i] += bar.G(i, i) * E_[i];
    }
  }

  /// Adds the accumulated adjoint to those of A and B, which are consecutive in `entries_bar`.
  void flush_adjoint(T* entries_bar) {
    for (int i = 0; i < m_; ++i) {
      T a_bar = a_bar_[i] - inverse_bar_[i] * inverse_[i] * inverse_[i];
      for (int j = 0; j < m_; ++j) {
        const T B_bar = C_bar_(std::max(i, j), std::min(i, j)) * (1.0 / (a_[i] + a_[j]));
        entries_bar[(m_ + i) * m_ + j] += B_bar;
        a_bar -= B_bar * C_(i, j) * 2.0;
      }
      entries_bar[i * (m_ + 1)] += a_bar;
    }
    a_bar_.set_zero(), inverse_bar_.set_zero(), C_bar_.set_zero();
  }

 private:
  /// The other entries of F and G are 0 already.
  void write_transition(Transition<T, Size>& result) const {
    for (int i = 0; i < m_; ++i) {
      const T F = result.F(i, i) = E_[i] + 1.0;
      result.G(i, i) = E_[i] * inverse_[i];
      for (int j = 0; j <= i; ++j) result.Q(j, i) = result.Q(i, j) = C_(i, j) * (E_[j] * F + E_[i]);
    }
  }

  Size m_;
  double step_ = 0;
  StateVector<T, Size> a_, inverse_, E_, a_bar_, inverse_bar_;
  StateMatrix<T, Size> C_, C_bar_;  // B_ij / (a_i + a_j); only the adjoint's lower triangle is used
};

}  // namespace rootn::kalman
