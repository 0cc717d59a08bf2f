// The matrix of one step in each lane, with its derivatives in that lane's rates.
//
// With x the largest exit rate times dt, A = Q dt + x I has no negative entry, and a row of the
// matrix is the series e^-x sum_k e' A^k / k! (uniformisation). It needs no eigenvalues, costs one
// operation per edge and term, and skips the rows of states in which the step cannot begin. Its
// length grows with x, so stiff steps use scaling and squaring.
#pragma once

#include "models/markov/chain/chain.hpp"
#include "models/markov/chain/lanes.hpp"
#include "models/markov/continuous/edge.hpp"
#include "numerics/packet_exponential.hpp"

namespace rootn::hmm {

struct UniformizationOptions {
  /// The Poisson probability at which the series is cut, before one more term for each other state
  /// keeps the relative accuracy of paths through all of them.
  double tolerance = 1e-13;
  /// Up to this x the series has about 100 terms, and none overflows.
  double max_series_norm = 40;
  /// A step with a larger x is undefined. It bounds the squarings at a diverging rate.
  double max_norm = 1e15;
};
inline constexpr UniformizationOptions kUniformizationOptions;

/// A jet is `width` packets: a value, then if `has_derivatives` its derivative in each rate,
/// padded to a multiple of 4.
class StepMatrix {
 public:
  /// `edges` must outlive this object.
  StepMatrix(int state_count, const std::vector<Edge>& edges, bool has_derivatives)
      : n_(state_count),
        edge_count_(edges.size()),
        width_(has_derivatives ? (edge_count_ + 4) / 4 * 4 : 1),
        edges_(edges),
        matrix_(n_ * n_ * width_),
        weights_(n_ * n_),
        is_source_(n_),
        diagonal_(n_),
        is_allowed_(edge_count_),
        off_diagonal_(edge_count_),
        adjoints_(2 * n_) {
    for (int j = 0; j <= n_; ++j) {
      inflows_.starts.push_back(inflows_.links.size());
      for (int r = 0; r < edge_count_; ++r)
        if (edges[r].to == j) inflows_.links.push_back({edges[r].from, r});
    }
  }

  int get_width() const { return width_; }

  /// Sets the step. `rates` must stay valid until it is computed.
  void set_step(const Packet* rates, Packet duration, Packet kind) {
    const Packet zero = broadcast(0), one = broadcast(1);
    rates_ = rates, duration_ = duration;
    is_entry_ = kind == broadcast(double(StepKind::entry)) ? one : zero;
    std::ranges::fill(diagonal_, zero);
    for (int r = 0; r < edge_count_; ++r) {
      diagonal_[edges_[r].from] += rates[r];
      is_allowed_[r] = edges_[r].is_excluded ? (kind == zero ? one : zero) : one;
    }
    Packet max_rate = zero;
    for (const Packet& rate : diagonal_) max_rate = rate > max_rate ? rate : max_rate;
    norm_ = max_rate * duration;
    const auto is_stiff = norm_ > kUniformizationOptions.max_series_norm;
    series_duration_ = is_stiff ? zero : duration;
    for (Packet& entry : diagonal_) entry = (max_rate - entry) * series_duration_;
    for (int r = 0; r < edge_count_; ++r)
      off_diagonal_[r] = rates[r] * is_allowed_[r] * series_duration_;

    const Packet x = is_stiff ? zero : norm_;
    decay_ = simd::exp(-x);
    const double max_x = simd::reduce_max(x);
    double probability = std::exp(-max_x);
    int count = 0;
    while (count < max_x || probability > kUniformizationOptions.tolerance)
      probability *= max_x / ++count;
    term_count_ = count + n_ - 1 + (count < 2);
    while (std::ssize(inverse_factorials_) <= term_count_)
      inverse_factorials_.push_back(inverse_factorials_.back() / inverse_factorials_.size());
  }

  /// Computes the rows of the `sources`, and sets the others to 0.
  void compute(const Packet* sources, int source_count) {
    compute_exponential(sources, source_count, nullptr);
    if (simd::reduce_any(is_entry_ > 0.0)) apply_entry_rates();
  }

  /// The jet of entry (i, j).
  Packet* get_jet(int i, int j) { return &matrix_[(i * n_ + j) * width_]; }

  /// Writes (edges, width): for each rate, the derivative of sum W_ij S_ij, then a row of a matrix
  /// whose sum with its transpose is the Hessian.
  void differentiate(const Packet* sources, int source_count, const Packet* W, Packet* sums) {
    std::fill_n(sums, edge_count_ * width_, broadcast(0));
    for (int c = 0; c < n_ * n_; ++c) weights_[c] = W[c] * (1 - is_entry_);
    const bool has_entry = simd::reduce_any(is_entry_ > 0.0);
    for (int r = 0; has_entry && r < edge_count_; ++r)
      for (int i = 0; edges_[r].is_exact && i < n_; ++i)
        weights_[i * n_ + edges_[r].from] += is_entry_ * rates_[r] * W[i * n_ + edges_[r].to];
    compute_exponential(sources, source_count, sums);
    for (int r = 0; has_entry && r < edge_count_; ++r)
      for (int i = 0; edges_[r].is_exact && i < n_; ++i)
        add_scaled(is_entry_ * W[i * n_ + edges_[r].to], get_jet(i, edges_[r].from), width_,
                   sums + r * width_);
  }

 private:
  static void add_scaled(Packet factor, const Packet* source, int count, Packet* sum) {
    for (int a = 0; a < count; ++a) sum[a] += factor * source[a];
  }

  void compute_exponential(const Packet* sources, int source_count, Packet* sums) {
    const Packet zero = broadcast(0), one = broadcast(1);
    std::ranges::fill(matrix_, zero);
    for (int c = 0; c < source_count && simd::reduce_any(sources[c] >= 0.0); ++c) {
      for (int i = 0; i < n_; ++i) is_source_[i] = sources[c] == broadcast(i) ? one : zero;
      if (sums) compute_adjoints();
      const Packet* row = width_ == 1  ? sum_series<1>(sums)
                          : width_ % 8 ? sum_series<4>(sums)
                                       : sum_series<8>(sums);
      for (int i = 0; i < n_; ++i)
        if (const Packet factor = is_source_[i] * decay_; simd::reduce_any(factor != 0.0))
          add_scaled(factor, row, n_ * width_, get_jet(i, 0));
    }
    if (simd::reduce_any(norm_ > kUniformizationOptions.max_series_norm)) square_stiff_lanes(sums);
  }

  /// With b_k = A^k (the source's row of weights), tabulates the effect of each rate on A b_k.
  void compute_adjoints() {
    const int n = n_, edge_count = edge_count_;
    Packet *b = adjoints_.data(), *next = b + n;
    for (int j = 0; j < n; ++j) {
      Packet sum = broadcast(0);
      for (int i = 0; i < n; ++i) sum += is_source_[i] * weights_[i * n + j];
      b[j] = sum * decay_ * series_duration_;
    }
    effects_.resize(std::max<std::size_t>(effects_.size(), term_count_ * edge_count));
    const Edge* const edges = edges_.data();
    const Packet *const diagonal = diagonal_.data(), *const off_diagonal = off_diagonal_.data(),
                        *const is_allowed = is_allowed_.data();
    Packet* effect = effects_.data();
    for (int k = term_count_; k--; std::swap(b, next)) {
      for (int i = 0; i < n; ++i) next[i] = diagonal[i] * b[i];
      for (int r = 0; r < edge_count; ++r) {
        const int i = edges[r].from;
        const Packet target = b[edges[r].to];
        *effect++ = is_allowed[r] * target - b[i];
        next[i] += off_diagonal[r] * target;
      }
    }
  }

  /// Horner's rule u_k = u_{k+1} A + e / k!, on a jet for each state. Returns u_0. The arithmetic
  /// on kBlockWidth packets of a jet stays in registers.
  template <int kBlockWidth>
  const Packet* sum_series(Packet* sums) {
    const int n = n_, edge_count = edge_count_, term_count = term_count_;
    const int width = kBlockWidth > 1 ? width_ : 1, size = n * width;
    jets_.resize(std::max<std::size_t>(jets_.size(), (sums ? term_count + 1 : 2) * size));
    // A store of a packet may alias anything, so the loops read no member.
    const Edge* const edges = edges_.data();
    const int* const inflow_starts = inflows_.starts.data();
    const Adjacency::Link* const inflows = inflows_.links.data();
    const double* const inverse_factorials = inverse_factorials_.data();
    const Packet *const diagonal = diagonal_.data(), *const off_diagonal = off_diagonal_.data(),
                        *const is_allowed = is_allowed_.data(),
                        *const is_source = is_source_.data(), duration = series_duration_;
    Packet* const jets = jets_.data();
    const auto get_term = [=](int k) { return jets + (sums ? k : k % 2) * size; };

    Packet* u = get_term(term_count);
    std::fill_n(u, size, broadcast(0));
    for (int i = 0; i < n; ++i) u[i * width] = is_source[i] * inverse_factorials[term_count];
    for (int k = term_count; k--;) {
      Packet* const next = get_term(k);
      for (int begin = 0; begin < width; begin += kBlockWidth)
        for (int j = 0; j < n; ++j) {
          Packet block[kBlockWidth];
          for (int a = 0; a < kBlockWidth; ++a) block[a] = diagonal[j] * u[j * width + begin + a];
          if (!begin) block[0] += is_source[j] * inverse_factorials[k];
          for (int link = inflow_starts[j], end = inflow_starts[j + 1]; link < end; ++link) {
            const Packet entry = off_diagonal[inflows[link].entry];
            const Packet* jet = u + inflows[link].state * width + begin;
            for (int a = 0; a < kBlockWidth; ++a) block[a] += entry * jet[a];
          }
          for (int a = 0; a < kBlockWidth; ++a) next[j * width + begin + a] = block[a];
        }
      for (int r = 0; kBlockWidth > 1 && r < edge_count; ++r) {
        const int i = edges[r].from * width, j = edges[r].to * width;
        const Packet outflow = duration * u[i];
        next[i + 1 + r] -= outflow, next[j + 1 + r] += is_allowed[r] * outflow;
      }
      u = next;
    }

    for (int r = 0; sums && r < edge_count; ++r)
      for (int begin = 0; begin < width; begin += kBlockWidth) {
        Packet block[kBlockWidth] = {};
        const Packet *effect = &effects_[r], *jet = get_term(1) + edges[r].from * width + begin;
        for (int k = 0; k < term_count; ++k, effect += edge_count, jet += size)
          for (int a = 0; a < kBlockWidth; ++a) block[a] += *effect * jet[a];
        for (int a = 0; a < kBlockWidth; ++a) sums[r * width + begin + a] += block[a];
      }
    return u;
  }

  /// Replaces the results of the stiff lanes. Those with equal rates share one exponential.
  [[gnu::noinline]] void square_stiff_lanes(Packet* sums) {
    auto is_pending = norm_ > kUniformizationOptions.max_series_norm;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!is_pending[lane]) continue;
      auto is_same = is_pending;
      RowMatrix Q = RowMatrix::Zero(n_, n_);
      std::vector<MatrixDirection> directions;
      for (int r = 0; r < edge_count_; ++r) {
        const int i = edges_[r].from, j = edges_[r].to;
        const double rate = rates_[r][lane], factor = is_allowed_[r][lane];
        is_same &= (rates_[r] == rate) & (is_allowed_[r] == factor);
        Q(i, i) -= rate, Q(i, j) += rate * factor;
        directions.push_back({{{i, i, -1}, {i, j, factor}}});
      }
      is_same[lane] = is_pending[lane];  // even if a rate is NaN
      is_pending &= ~is_same;
      const auto is_defined = norm_ <= kUniformizationOptions.max_norm;
      const Packet x = is_same & is_defined ? duration_ : broadcast(0);
      PacketExponential<0> exponential(Q, directions);
      std::vector<Packet> transposed(n_ * n_);
      for (int c = 0; c < n_ * n_; ++c) transposed[c] = weights_[c % n_ * n_ + c / n_];
      if (sums || width_ > 1)
        exponential.compute_second_derivatives(x, transposed.data());
      else
        exponential.compute_value(x);

      const auto assign = [&](Packet& target, Packet value) {
        target = is_same ? (is_defined ? value : broadcast(kNaN)) : target;
      };
      for (int a = 0; a < std::min(width_, 1 + edge_count_); ++a) {
        const Packet *P = a ? exponential.get_V(a - 1) : exponential.get_P(),
                     *U = a ? exponential.get_Z(a - 1) : exponential.get_U();
        for (int c = 0; c < n_ * n_; ++c) assign(matrix_[c * width_ + a], P[c]);
        for (int r = 0; sums && r < edge_count_; ++r) {
          const int i = edges_[r].from, j = edges_[r].to;
          assign(sums[r * width_ + a],
                 (a ? 0.5 : 1.0) * (is_allowed_[r] * U[j * n_ + i] - U[i * n_ + i]));
        }
      }
    }
  }

  /// Multiplies the lanes that end with an entry by the rates into exact states.
  void apply_entry_rates() {
    jets_.resize(std::max<std::size_t>(jets_.size(), n_ * width_));
    Packet* row = jets_.data();
    for (int i = 0; i < n_; ++i) {
      for (int c = 0; c < n_ * width_; ++c) row[c] = (1 - is_entry_) * get_jet(i, 0)[c];
      for (int r = 0; r < edge_count_; ++r) {
        if (!edges_[r].is_exact) continue;
        const Packet* jet = get_jet(i, edges_[r].from);
        Packet* target = row + edges_[r].to * width_;
        add_scaled(is_entry_ * rates_[r], jet, width_, target);
        if (width_ > 1) target[1 + r] += is_entry_ * jet[0];
      }
      std::copy_n(row, n_ * width_, get_jet(i, 0));
    }
  }

  const int n_, edge_count_, width_;
  const std::vector<Edge>& edges_;
  Adjacency inflows_;                     // the edges into each state
  std::vector<Packet> matrix_, weights_;  // (n, n) jets; (n, n) weights on the exponential
  std::vector<Packet> is_source_, diagonal_, is_allowed_, off_diagonal_;
  std::vector<Packet> jets_, adjoints_, effects_;
  std::vector<double> inverse_factorials_{1};
  const Packet* rates_ = nullptr;
  Packet duration_, series_duration_, is_entry_, norm_, decay_;
  int term_count_ = 0;
};

}  // namespace rootn::hmm
