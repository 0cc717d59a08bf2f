// exp(A x) for one matrix A and a packet of times x >= 0, with its derivatives in A.
#pragma once

#include <vector>

#include "numerics/matrix_exponential.hpp"
#include "simd/packet.hpp"

namespace rootn {

/// Matrices are n * n packets, row by row. N is n, or 0 for any.
template <int N>
class PacketExponential {
  using Packet = simd::Packet;

 public:
  /// `A` and `directions` must outlive this object.
  PacketExponential(const RowMatrix& A, const std::vector<MatrixDirection>& directions)
      : A_(A),
        directions_(directions),
        norm_(compute_row_norm(A)),
        memory_((6 + 2 * directions.size()) * A.size()),
        powers_(compute_taylor_coefficients(A, norm_, count_terms())) {}

  /// Computes P = exp(A x).
  [[gnu::flatten]] const Packet* compute_value(Packet x) {
    const int squaring_count = count_squarings(simd::reduce_max(x) * norm_),
              entry_count = size() * size();
    const Packet h = x * (norm_ * compute_step_fraction(squaring_count));
    Packet local[N ? N * N + N : 1], *const P = N ? local : get_matrix(3),
                                            *const diagonal_offsets = P + entry_count;
    for (int c = 0; c < entry_count; ++c) P[c] = simd::broadcast(0);
    for (int k = count_terms(); k--;)
      for (int c = 0; c < entry_count; ++c) P[c] = P[c] * h + powers_.data()[k * entry_count + c];
    for (int c = 0; c < entry_count; ++c) P[c] *= h;
    add_identity(size(), P, diagonal_offsets);
    for (int k = 0; k < squaring_count; ++k) square(P, diagonal_offsets);
    for (int c = 0; c < entry_count; ++c) this->get_P()[c] = P[c];
    return this->get_P();
  }

  /// Also V(r), the derivative of P in each direction.
  void compute_derivatives(Packet x) { run<1>(x, nullptr); }

  /// P, and U: its derivative in the direction W. The gradient in A of trace(W P) is U'.
  void compute_adjoint(Packet x, const Packet* W) { run<2>(x, W); }

  /// All of those, and Z(r), the derivative of U in each direction.
  void compute_second_derivatives(Packet x, const Packet* W) { run<3>(x, W); }

  Packet* get_P() { return get_matrix(0); }
  Packet* get_U() { return get_matrix(1); }
  Packet* get_V(int r) { return get_matrix(6 + 2 * r); }
  Packet* get_Z(int r) { return get_matrix(7 + 2 * r); }

 private:
  // Without derivatives the scaled norm may be 1. With them, a term costs more than a squaring.
  static constexpr double kMaxScaledNorm = 1.0 / 16;
  int count_terms() const { return 15 + size(); }

  int size() const { return N ? N : A_.rows(); }
  Packet* get_matrix(int k) { return memory_.data() + k * size() * size(); }

  /// out += X Y.
  template <class Number>
  EIGEN_ALWAYS_INLINE void add_product(const Number* X, const Packet* Y, Packet* out) const {
    add_matrix_product(size(), X, Y, out);
  }

  void add_product(const MatrixDirection& E, const Packet* Y, Packet* out) const {
    for (const auto [i, k, factor] : E.entries)
      for (int j = 0; j < size(); ++j) out[i * size() + j] += factor * Y[k * size() + j];
  }

  /// X = scale * sums, where add(sums) accumulates into sums that start at 0.
  template <class Add>
  EIGEN_ALWAYS_INLINE void assign_sum(Packet* X, Packet scale, Add add) {
    Packet local[N ? N * N : 1], *sums = N ? local : get_matrix(2);
    for (int c = 0; c < size() * size(); ++c) sums[c] = simd::broadcast(0);
    add(sums);
    for (int c = 0; c < size() * size(); ++c) X[c] = scale * sums[c];
  }

  EIGEN_ALWAYS_INLINE void square(Packet* P, Packet* diagonal_offsets) {
    Packet local[N ? N * N : 1];
    square_exponential(size(), P, diagonal_offsets, N ? local : get_matrix(2));
  }

  /// Bit 0 of `kOutputs` requests V, and bit 1 requests U.
  template <int kOutputs>
  [[gnu::flatten]] void run(Packet x, const Packet* W) {
    constexpr bool kU = kOutputs & 2, kZ = kOutputs == 3;
    const int p = kOutputs & 1 ? directions_.size() : 0, entry_count = size() * size();
    const int squaring_count = count_squarings(simd::reduce_max(x) * norm_ / kMaxScaledNorm);
    const Packet h = x * compute_step_fraction(squaring_count), one = simd::broadcast(1);
    Packet local[N ? N * N + N : 1];
    Packet *const P = N ? local : get_matrix(3), *const diagonal_offsets = P + entry_count,
                  *const U = this->get_U();
    const double* A = A_.data();

    for (int c = 0; c < entry_count; ++c)
      P[c] = simd::broadcast(c % (size() + 1) == 0), U[c] = simd::broadcast(0);
    std::fill_n(get_V(0), 2 * p * entry_count, simd::broadcast(0));
    for (int k = 6 + size() + kU + bool(p); k > 0; --k) {
      const Packet step = h * (1.0 / k);
      for (int r = 0; r < p; ++r) {
        const MatrixDirection& E = directions_[r];
        if constexpr (kZ)
          assign_sum(get_Z(r), step, [&](Packet* S) {
            add_product(A, get_Z(r), S), add_product(W, get_V(r), S), add_product(E, U, S);
          });
        assign_sum(get_V(r), step,
                   [&](Packet* S) { add_product(A, get_V(r), S), add_product(E, P, S); });
      }
      if constexpr (kU)
        assign_sum(U, step, [&](Packet* S) { add_product(A, U, S), add_product(W, P, S); });
      assign_sum(P, step, [&](Packet* S) { add_product(A, P, S); });
      add_identity(size(), P, diagonal_offsets);
    }

    const auto add_anticommutator = [&](const Packet* X, const Packet* Y, Packet* S) {
      add_product(X, Y, S), add_product(Y, X, S);
    };
    for (int k = 0; k < squaring_count; ++k) {
      for (int r = 0; r < p; ++r) {
        if constexpr (kZ)
          assign_sum(get_Z(r), one, [&](Packet* S) {
            add_anticommutator(P, get_Z(r), S), add_anticommutator(U, get_V(r), S);
          });
        assign_sum(get_V(r), one, [&](Packet* S) { add_anticommutator(P, get_V(r), S); });
      }
      if constexpr (kU) assign_sum(U, one, [&](Packet* S) { add_anticommutator(P, U, S); });
      square(P, diagonal_offsets);
    }
    std::copy_n(P, entry_count, this->get_P());
  }

  const RowMatrix& A_;
  const std::vector<MatrixDirection>& directions_;
  const double norm_;
  std::vector<Packet> memory_;
  RowMatrix powers_;  // (A / norm)^k / k!, from k = 1
};

}  // namespace rootn
