// The pass that goes forward and back, and for the Hessian forward once more.
#include <utility>

#include "models/markov/recursions/tangents.hpp"

namespace rootn::hmm {
namespace {

template <class Real>
class Smooth {
 public:
  Smooth(const EvaluatedChain& at, const Outputs& outputs)
      : g_(at), outputs_(outputs), n_(g_.n), p_(g_.chain.parameters) {
    if (outputs.cross) tangents_.emplace(g_);
  }

  bool operator()(Runs runs) {
    g_.take(runs, true);
    if (!g_.filter([](Index, int) {}) || !run_backward()) return false;
    for (std::size_t e = 0; sums_transitions() && e < g_.chain.entries.size(); ++e)
      outputs_.transitions[e] += simd::reduce_sum(*counts_.at(e));
    if (outputs_.cross) add_cross();
    return true;
  }

 private:
  bool sums_transitions() const {
    return outputs_.transitions && g_.chain.transition->is_constant();
  }

  Real* beta(Index t) { return beta_.at(outputs_.cross ? t * n_ : 0); }

  /// `log_beta_in`, scaled to have mean 1 under the last distribution; 0 in idle lanes.
  void load_ends(Real* ends) {
    const auto log_beta_in = [&](int j) {
      return make_packet([&](int l) { return g_.run(l).log_beta_in[j]; });
    };
    Packet maximum = broadcast(ExtendedExponentPacket::kZeroExponent);
    for (int j = 0; j < n_; ++j) maximum = log_beta_in(j) > maximum ? log_beta_in(j) : maximum;
    Real mean{};
    for (int j = 0; j < n_; ++j)
      g_.load(ends[j], log_beta_in(j) - maximum), mean += ends[j] * g_.last()[j];
    const Real scale = inverse(mean) * Real(make_packet([&](int l) { return l < g_.lanes.count; }));
    for (int j = 0; j < n_; ++j) g_.range.large(ends[j] = ends[j] * scale);
  }

  bool run_backward() {
    const Lanes& lanes = g_.lanes;
    Real *const ends = ends_.reserve(n_), *const later = later_.reserve(n_);
    load_ends(ends);
    beta_.reserve(((outputs_.cross ? lanes.steps : kBlock) + 1) * n_);
    const Index entries = g_.chain.entries.size();
    if (sums_transitions()) std::fill_n(counts_.reserve(entries), entries, broadcast(0));

    // Beta is 0 beyond the end of a lane, which keeps those steps out of every sum.
    const auto enter = [&](Index t, Real* vector) {
      const auto ending = broadcast(t) == g_.lengths();
      for (int j = 0; j < n_; ++j) vector[j] = choose(ending, ends[j], vector[j]);
    };
    std::fill_n(later, n_, Real{});
    enter(lanes.steps, later);
    for (Index t = (lanes.steps - 1) / kBlock * kBlock; t >= 0; t -= kBlock) {
      g_.check_interrupt_if_large();
      const int steps = lanes.block_at(t);
      Real* const block = beta(t);
      std::copy_n(later, n_, block + steps * n_);
      for (int end = steps, s; end > 0; end = s) {
        s = t + end > lanes.shortest ? end - 1 : 0;
        g_.with_transitions(t, [&](auto P) {
          backward(P.at(s), end - s, g_.b(t) + s * (n_ + 1), block + s * n_, g_.workspace(),
                   g_.range);
        });
        if (t + s >= lanes.shortest) enter(t + s, block + s * n_);
      }
      std::copy_n(block, n_, later);
      write(t, steps);
    }
    for (int j = 0; j < n_; ++j) {
      const Packet x = logarithm(later[j]);
      for (int l = 0; l < lanes.count; ++l) g_.runs[l].log_beta_out[j] = x[l];
    }
    return g_.range.is_safe();
  }

  void write(Index t, int steps) {
    const int n = n_;
    const Real *distributions = g_.p(t), *block = beta(t);
    const Index rows = g_.chain.rows();
    Packet values[kBlock];
    for (int j = 0; outputs_.distributions && j < n; ++j) {
      for (int s = 0; s < steps; ++s)
        values[s] = to_packet(Real(distributions[s * n + j] * block[s * n + j]));
      scatter(values, g_.lanes, t, steps, outputs_.distributions + j * rows, -kBlock);
    }
    if (!outputs_.transitions) return;
    Real* f = filtered_.reserve(kBlock * n);
    g_.filtered(t, steps, f);
    for (std::size_t e = 0; e < g_.chain.entries.size(); ++e) {
      const Real *from = f + g_.chain.entries[e].from, *to = block + n + g_.chain.entries[e].to;
      if (sums_transitions()) {
        *counts_.at(e) += dot(steps, from, n, to, n);
      } else {
        for (int s = 0; s < steps; ++s) values[s] = to_packet(Real(from[s * n] * to[s * n]));
        scatter(values, g_.lanes, t, steps, outputs_.transitions + e * rows, -kBlock);
      }
    }
  }

  /// The scale of a tangent at a boundary: beta, kept from 0.
  static Real get_boundary_scale(const Real& beta) {
    constexpr double kMinScale = 1e-140;
    return choose(to_packet(beta) < kMinScale, Real(broadcast(kMinScale)), beta);
  }

  void add_cross() {
    Tangents<Real>& tangents = *tangents_;
    Matrix& cross = *outputs_.cross;
    const bool joined = std::ranges::any_of(g_.runs, [](auto& run) { return !run.segment->first; });
    const Index directions = p_ + joined * n_;
    tangents.begin();
    for (int i = 0; i < joined * n_; ++i)
      for (int j = 0; j < n_; ++j)
        tangents[p_ + i][j] = i == j ? inverse(get_boundary_scale(beta(0)[i])) : Real{};

    // The first p sums are for one parameter after another; each state keeps its own.
    Packet* sums = sums_.reserve((1 + n_) * p_);
    std::fill_n(sums, (1 + n_) * p_, broadcast(0));
    for (Index t = 0; t < g_.lanes.steps; t += kBlock) {
      const int steps = g_.lanes.block_at(t);
      if (p_ > 50) check_interrupt();
      tangents.prepare(t, steps, beta(t));
      for (Index r = 0; r < directions; ++r) {
        tangents.advance(r, t, steps);
        tangents.add_cross(steps, r < p_ ? sums : sums + (1 + r - p_) * p_);
        for (Index q = 0; r < p_ && q < p_; ++q)
          cross(q, r) += simd::reduce_sum(std::exchange(sums[q], broadcast(0)));
      }
    }

    // So far these are derivatives of the likelihood; its logarithm's have g g' less.
    Packet* gradient = sums;
    for (Index r = 0; r < p_; ++r) {
      gradient[r] = dot(n_, tangents[r], 1, ends_.at(0), 1);
      for (int j = 0; j < n_; ++j) tangents[r][j] += g_.last()[j] * Real(-gradient[r]);
      for (Index q = 0; q <= r; ++q)
        cross(q, r) -= simd::reduce_sum(Packet(gradient[q] * gradient[r])) * (q < r ? 1 : 0.5);
    }
    const auto put = [&](Index index, Packet x) {
      for (int l = 0; l < g_.lanes.count; ++l)
        if (g_.runs[l].link) g_.runs[l].link[index] = x[l];
    };
    for (int j = 0; j < n_; ++j) {
      const Real scale = get_boundary_scale(*ends_.at(j));
      for (Index r = 0; r < directions; ++r)
        put(r * n_ + j, to_packet(Real(tangents[r][j] * scale)));
      for (Index q = 0; joined && q < p_; ++q) put((p_ + n_ + q) * n_ + j, sums[(1 + j) * p_ + q]);
    }
  }

  Group<Real> g_;
  const Outputs& outputs_;
  const int n_;
  const Index p_;
  std::optional<Tangents<Real>> tangents_;
  Buffer<Real> beta_, ends_, later_, filtered_;
  Buffer<Packet> counts_, sums_;
};

}  // namespace

void smooth(const EvaluatedChain& at, Runs runs, const Outputs& outputs) {
  run_groups<Smooth>(at, runs, outputs);
}

}  // namespace rootn::hmm
