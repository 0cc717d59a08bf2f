// The recursions over one block of steps, on any kind of number and of matrix.
//
// A step has N + 1 numbers in `b`: the densities, then a power of 2 near 1 / c. It has N in `p`,
// `beta` and `w`.
#pragma once

#include "models/markov/chain/evaluated_chain.hpp"
#include "models/markov/chain/extended_exponent.hpp"

namespace rootn::hmm {

/// One constant matrix. N is the number of states, or 0 for any.
template <int N>
struct Dense {
  using Real = Packet;
  static constexpr int kStates = N;

  int states;
  const double *by_column, *by_row;
  bool positive;  // so that no predicted probability is below the least entry

  int size() const { return N ? N : states; }
  Dense at(Index) const { return *this; }

  /// out = P' x and out = P x.
  EIGEN_ALWAYS_INLINE void push(const Packet* x, Packet* out) const { apply(by_row, x, out); }
  EIGEN_ALWAYS_INLINE void pull(const Packet* x, Packet* out) const { apply(by_column, x, out); }

 private:
  template <int Width>
  EIGEN_ALWAYS_INLINE void apply_part(const double* A, const Packet* x, Packet* out) const {
    Packet sums[Width];
    for (int k = 0; k < Width; ++k) sums[k] = x[0] * A[k];
    for (int i = 1; i < size(); ++i) {
      A += size();
      for (int k = 0; k < Width; ++k) sums[k] += x[i] * A[k];
    }
    for (int k = 0; k < Width; ++k) out[k] = sums[k];
  }

  [[gnu::noinline]] void apply_any(const double* A, const Packet* x, Packet* out) const {
    int j = 0;
    if constexpr (kLanes == 8)  // Only then are there 32 registers.
      for (; j + 16 <= states; j += 16) apply_part<16>(A + j, x, out + j);
    for (; j + 8 <= states; j += 8) apply_part<8>(A + j, x, out + j);
    // The rest at once: a few sums alone would each wait for their last term.
    switch (states - j) {
      case 1:
        return apply_part<1>(A + j, x, out + j);
      case 2:
        return apply_part<2>(A + j, x, out + j);
      case 3:
        return apply_part<3>(A + j, x, out + j);
      case 4:
        return apply_part<4>(A + j, x, out + j);
      case 5:
        return apply_part<5>(A + j, x, out + j);
      case 6:
        return apply_part<6>(A + j, x, out + j);
      case 7:
        return apply_part<7>(A + j, x, out + j);
    }
  }

  EIGEN_ALWAYS_INLINE void apply(const double* A, const Packet* x, Packet* out) const {
    if constexpr (N > 0)
      apply_part<N>(A, x, out);
    else
      apply_any(A, x, out);
  }
};

/// sum = get_term(0) + ... + get_term(count - 1).
template <class GetTerm>
EIGEN_ALWAYS_INLINE void sum_terms(int count, Packet& sum, GetTerm get_term) {
  Packet total{};
  for (int k = 0; k < count; ++k) total += get_term(k);
  sum = total;
}

/// The terms are scaled to the largest exponent, so that the sum is normalised only once.
template <class GetTerm>
EIGEN_ALWAYS_INLINE void sum_terms(int count, ExtendedExponentPacket& sum, GetTerm get_term) {
  Packet largest = broadcast(ExtendedExponentPacket::kZeroExponent), total{};
  for (int k = 0; k < count; ++k) {
    const Packet exponent = get_term(k).exponent;
    largest = exponent > largest ? exponent : largest;
  }
  for (int k = 0; k < count; ++k) total += get_term(k).scaled(largest);
  sum = {total, largest};
}

/// The possible entries alone, which may differ between lanes and between steps.
template <class Number>
struct Sparse {
  using Real = Number;
  static constexpr int kStates = 0;
  static constexpr bool positive = false;

  const Chain* chain;
  const Real* entries;
  Index stride;  // from one step to the next

  int size() const { return chain->states; }
  Sparse at(Index step) const { return {chain, entries + step * stride, stride}; }

  void push(const Real* x, Real* out) const { apply(chain->into, x, out); }
  void pull(const Real* x, Real* out) const { apply(chain->out_of, x, out); }

 private:
  [[gnu::noinline]] void apply(const Adjacency& groups, const Real* x, Real* out) const {
    for (int j = 0; j < size(); ++j) {
      const Adjacency::Link* links = groups.links.data() + groups.starts[j];
      sum_terms(groups.starts[j + 1] - groups.starts[j], out[j],
                [&](int k) { return Real(x[links[k].state] * entries[links[k].entry]); });
    }
  }
};

/// A vector: in registers if its size is known, else in the room given.
template <int N, class Real>
EIGEN_ALWAYS_INLINE auto temporary(Real* workspace) {
  if constexpr (N > 0)
    return std::array<Real, N>();
  else
    return workspace;
}

/// The prediction filter:  c = b'p,  p <- P'(b * p) / c,  with c rounded down to a power of 2.
/// p has steps + 1 vectors, the first given.
template <class Transitions, class Real>
void forward(Transitions P, int steps, Real* b, Real* p, Real* workspace, Range& range_monitor) {
  const int n = P.size();
  auto u = temporary<Transitions::kStates>(workspace),
       next = temporary<Transitions::kStates>(workspace + n);
  Range range = range_monitor;
  for (int j = 0; j < n; ++j) next[j] = p[j];
  for (int s = 0; s < steps; ++s, b += n + 1) {
    Real c = u[0] = b[0] * next[0];
    for (int j = 1; j + 1 < n; j += 2)
      c += Real((u[j] = b[j] * next[j]) + (u[j + 1] = b[j + 1] * next[j + 1]));
    if (n % 2 == 0) c += u[n - 1] = b[n - 1] * next[n - 1];
    const Real scale = b[n] = rescaling(c);
    P.at(s).push(&u[0], &next[0]);
    p += n;
    for (int j = 0; j < n && !P.positive; ++j) range.small(next[j]);
    for (int j = 0; j < n; ++j) p[j] = next[j] = next[j] * scale;
  }
  range_monitor = range;
}

/// beta <- b * (P beta) / c, which keeps p'beta at 1. beta has steps + 1 vectors, the last given.
template <class Transitions, class Real>
void backward(Transitions P, int steps, const Real* b, Real* beta, Real* workspace,
              Range& range_monitor) {
  const int n = P.size();
  auto later = temporary<Transitions::kStates>(workspace),
       h = temporary<Transitions::kStates>(workspace + n);
  Range range = range_monitor;
  for (int j = 0; j < n; ++j) later[j] = beta[steps * n + j];
  for (int s = steps - 1; s >= 0; --s) {
    const Real *row = b + s * (n + 1), scale = row[n];
    P.at(s).pull(&later[0], &h[0]);
    for (int j = 0; j < n; ++j) range.large(beta[s * n + j] = later[j] = row[j] * scale * h[j]);
  }
  range_monitor = range;
}

/// The filter's derivative in one direction, with c held fixed:
///   u = b * w / c + emitted,  w <- P'u + moved.
/// emitted[j] and moved[j] point to what the parameter adds for state j at each step.
template <class Transitions, class Real>
void sensitivity(Transitions P, int steps, const Real* b, const Real* const* emitted,
                 const Real* const* moved, Real* w, Real* u, Real* workspace) {
  const int n = P.size();
  auto now = temporary<Transitions::kStates>(workspace),
       next = temporary<Transitions::kStates>(workspace + n);
  for (int j = 0; j < n; ++j) next[j] = w[j];
  for (int s = 0; s < steps; ++s, b += n + 1, u += n) {
    for (int j = 0; j < n; ++j) u[j] = now[j] = b[j] * b[n] * next[j] + emitted[j][s];
    P.at(s).push(&now[0], &next[0]);
    w += n;
    for (int j = 0; j < n; ++j) w[j] = next[j] = next[j] + moved[j][s];
  }
}

template <class Real>
Real total(const Real* x, int n) {
  Real sum = x[0];
  for (int j = 1; j < n; ++j) sum += x[j];
  return sum;
}

/// Lane by lane, the sum over steps of x y, each with its stride.
template <class Real>
Packet dot(int steps, const Real* x, int x_stride, const Real* y, int y_stride) {
  Packet sums[4] = {};
  int s = 0;
  for (; s + 4 <= steps; s += 4)
    for (int k = 0; k < 4; ++k) sums[k] += to_packet(x[(s + k) * x_stride] * y[(s + k) * y_stride]);
  for (; s < steps; ++s) sums[0] += to_packet(x[s * x_stride] * y[s * y_stride]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace rootn::hmm
