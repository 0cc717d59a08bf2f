// exp(A x) for two and three states, as the sum over eigenvalues of W e^{lambda x}. That takes a
// few scalar exponentials instead of many squarings, and makes H 1.6 times faster for three states.
#pragma once

#include <utility>

#include "models/markov/events/generator.hpp"
#include "numerics/packet_exponential.hpp"
#include "simd/math.hpp"

namespace rootn::hmm {

using simd::broadcast;
using simd::Packet;

/// Below this z, 1 - e^-z would lose digits to cancellation.
inline constexpr double kMaxSeriesArgument = 0.05;

/// (1 - e^-z) / z, for z below kMaxSeriesArgument.
EIGEN_ALWAYS_INLINE Packet sum_decay_series(Packet z) {
  Packet series = broadcast(0);
  for (const double factorial : {40320, 5040, 720, 120, 24, 6, 2, 1})
    series = 1 / factorial - z * series;
  return series;
}

/// e^-z, kept from the slow subnormal range.
EIGEN_ALWAYS_INLINE Packet compute_decay(Packet z) {
  return simd::exp(z < 700 ? -z : broadcast(-700));
}

/// Writes exp(A x) / e^{leading_eigenvalue x}, row by row.
EIGEN_ALWAYS_INLINE void exponentiate_two_states(const TwoStateSpectrum& A, Packet x, Packet* P) {
  const Packet z = A.eigenvalue_gap * x, decay = compute_decay(z);
  const Packet mixing =
      z < kMaxSeriesArgument ? x * sum_decay_series(z) : (1 - decay) * (1 / A.eigenvalue_gap);
  P[0] = A.weights[0] + A.weights[1] * decay, P[1] = A.up * mixing;
  P[2] = A.down * mixing, P[3] = A.weights[1] + A.weights[0] * decay;
}

/// Its terms may cancel, so it is used only if it agrees with scaling and squaring. With more
/// states it seldom does.
class ThreeStateExponential {
 public:
  static constexpr int N = 3;

  /// No eigenvalue of A may be positive. Unless they are real and distinct, `is_accurate` fails.
  explicit ThreeStateExponential(const RowMatrix& A) {
    // Faddeev and LeVerrier: det(z - A) = sum c[k] z^(n-k), adj(z - A) = sum M[k] z^(n-1-k).
    long double c[N + 1] = {1}, M[N + 1][N * N] = {};
    for (int k = 1; k <= N; ++k) {
      for (int i = 0; i < N; ++i) M[k - 1][i * (N + 1)] += c[k - 1];
      for (int e = 0; e < N * N; ++e)
        for (int j = 0; j < N; ++j) M[k][e] += A(e / N, j) * M[k - 1][j * N + e % N];
      for (int i = 0; i < N; ++i) c[k] -= M[k][i * (N + 1)] / k;
    }
    // Newton's method from the right, with deflation of the roots already found.
    const double trace = A(0, 0) + A(1, 1) + A(2, 2);
    long double roots[N];
    for (int r = 0; r < N; ++r) {
      long double z = r ? roots[r - 1] + 1e-3 * trace : -1e-3 * trace, derivative = 0;
      for (int k = 0, last = 100; k < last; ++k) {
        long double value = 1, poles = derivative = 0;
        for (int j = 1; j <= N; ++j) derivative = derivative * z + value, value = value * z + c[j];
        for (int j = 0; j < r; ++j) poles += 1 / (z - roots[j]);
        const long double step = value / (derivative - value * poles);
        z -= step;
        if (!(std::abs(step) > -1e-9 * trace)) last = std::min(last, k + 2);
      }
      rates_[r] = roots[r] = z;
      for (int e = 0; e < N * N; ++e) {
        long double adjugate = 0;
        for (int k = 0; k < N; ++k) adjugate = adjugate * z + M[k][e];
        weights_[r][e] = adjugate / derivative;
      }
    }
  }

  /// Whether every entry has a small relative error, from the shortest relevant x to `max_x`.
  bool is_accurate(PacketExponential<N>& reference, double max_x) const {
    constexpr int kProbeCount = 16;
    const double max_rate = -*std::min_element(rates_, rates_ + N);
    const double ratio = std::pow(1e-4 / std::max(max_rate * max_x, 1.0), 1.0 / (kProbeCount - 1));
    for (int k = 0; k < kProbeCount; k += simd::kLanes) {
      Packet P[N * N];
      const Packet x = simd::make_packet([&](int) { return std::exchange(max_x, max_x * ratio); });
      const Packet* expected = reference.compute_value(x);
      compute_value(x, P);
      for (int e = 0; e < N * N; ++e)
        if (simd::reduce_any(~(simd::abs(P[e] - expected[e]) <= 1e-12 * expected[e]))) return false;
    }
    return true;
  }

  /// Off the diagonal the weights sum to 0, so e^z - 1 replaces e^z, which is accurate for small x.
  EIGEN_ALWAYS_INLINE void compute_value(Packet x, Packet* P) const {
    for (int e = 0; e < N * N; ++e) P[e] = broadcast(0);
    for (int r = 0; r < N; ++r) {
      const Packet z = -rates_[r] * x, decay = compute_decay(z);
      const Packet complement = z < kMaxSeriesArgument ? z * sum_decay_series(z) : 1 - decay;
      for (int i = 0; i < N; ++i)
        for (int j = 0; j < N; ++j)
          P[i * N + j] += weights_[r][i * N + j] * (i == j ? decay : -complement);
    }
  }

 private:
  double rates_[N], weights_[N][N * N];
};

}  // namespace rootn::hmm
