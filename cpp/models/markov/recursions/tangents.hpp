// The derivatives of the filter in each parameter, for one group of lanes.
#pragma once

#include "base/parallel.hpp"
#include "models/markov/recursions/lane_group.hpp"

namespace rootn::hmm {

/// A direction is a parameter, or from p on a state whose probability at the start is varied.
template <class Real>
class Tangents {
 public:
  explicit Tangents(Group<Real>& group)
      : g_(group),
        chain_(group.chain),
        n_(group.n),
        p_(chain_.parameters),
        emission_derivatives_(group.at.emission_derivatives->reader()),
        transition_derivatives_(group.at.transition_derivatives->reader()) {
    const auto& derivatives = chain_.emission->derivatives;
    Real* source = sources_.reserve((1 + derivatives.size() + chain_.arrivals.size()) * kBlock);
    std::fill_n(source, kBlock, Real{});
    emitted_.assign((p_ + n_) * n_, source);
    moved_ = emitted_;
    for (const auto [j, q] : derivatives) emitted_[q * n_ + j] = source += kBlock;
    for (const DerivativeGroup& b : chain_.arrivals)
      moved_[b.parameter * n_ + b.state] = source += kBlock;
    sinks_.reserve((derivatives.size() + chain_.departures.size()) * kBlock);
    f_.reserve(kBlock * n_), u_.reserve(kBlock * n_), w_.reserve((kBlock + 1) * n_);
    tangents_.reserve((p_ + n_) * n_);
    if (chain_.transition->is_constant()) read_transitions(0, 1);
  }

  /// (N): the derivative of the predicted distribution in direction r, where each lane has got to.
  Real* operator[](Index r) { return tangents_.at(r * n_); }

  /// Starts from the initial distribution's derivative in a sequence's first segment, and else from
  /// 0.
  void begin() {
    for (Index r = 0; r < p_; ++r)
      for (int j = 0; j < n_; ++j)
        (*this)[r][j] = make_packet([&](int l) {
          const Segment& segment = *g_.run(l).segment;
          return segment.first ? g_.at.initial.derivatives(segment.sequence)(j, r) : 0.0;
        });
  }

  /// Finds what each parameter adds in the block at t. With the block's beta, also what it takes.
  void prepare(Index t, int steps, const Real* beta) {
    const auto& derivatives = chain_.emission->derivatives;
    const int width = derivatives.size();
    const Real* f = f_.at(0);
    g_.filtered(t, steps, f_.at(0));
    Packet* D = emission_.reserve(steps * width);
    emission_derivatives_->read(g_.lanes, t, steps, D, width);
    g_.check_interrupt_if_large();
    pad(D, width, width, g_.lanes, t, steps, 0);
    Real *source = sources_.at(kBlock), *sink = sinks_.at(0);
    for (int k = 0; k < width; ++k, source += kBlock, sink += kBlock) {
      const int j = derivatives[k].output;
      for (int s = 0; s < steps; ++s) source[s] = f[s * n_ + j] * Real(D[s * width + k]);
      for (int s = 0; beta && s < steps; ++s) sink[s] = beta[s * n_ + j] * Real(D[s * width + k]);
    }
    g_.check_interrupt_if_large();
    const int stride = chain_.transition->is_constant() ? 0 : read_transitions(t, steps);
    const auto combine = [&](const std::vector<DerivativeGroup>& derivative_groups, const Real* x,
                             Real* out) {
      for (const DerivativeGroup& derivative_group : derivative_groups) {
        std::fill_n(out, steps, Real{});
        for (const auto [state, k] : derivative_group.derivatives) {
          const Packet* derivative = transition_.at(k);
          for (int s = 0; s < steps; ++s)
            out[s] += x[s * n_ + state] * Real(derivative[s * stride]);
        }
        out += kBlock;
      }
    };
    combine(chain_.arrivals, f, source);
    if (beta) combine(chain_.departures, beta + n_, sink);
  }

  /// Carries direction r through the block, and returns its steps + 1 vectors.
  const Real* advance(Index r, Index t, int steps) {
    g_.check_interrupt_if_large();
    Real *w = w_.at(0), *now = (*this)[r];
    std::copy_n(now, n_, w);
    g_.with_transitions(t, [&](auto P) {
      sensitivity(P, steps, g_.b(t), &emitted_[r * n_], &moved_[r * n_], w, u_.at(0),
                  g_.workspace());
    });
    const int common_steps = std::clamp<Index>(g_.lanes.shortest - t, 0, steps);
    std::copy_n(w + common_steps * n_, n_, now);
    for (int s = common_steps; s < steps; ++s) {
      const auto is_active = broadcast(t + s) < g_.lengths();
      for (int j = 0; j < n_; ++j) now[j] = choose(is_active, w[(s + 1) * n_ + j], now[j]);
    }
    return w;
  }

  /// Adds to sums[q] the second derivative in the direction last advanced and, later, in q.
  void add_cross(int steps, Packet* sums) {
    const Real* sink = sinks_.at(0);
    for (const auto [j, q] : chain_.emission->derivatives)
      sums[q] += dot(steps, w_.at(j), n_, sink, 1), sink += kBlock;
    for (const DerivativeGroup& derivative_group : chain_.departures)
      sums[derivative_group.parameter] += dot(steps, u_.at(derivative_group.state), n_, sink, 1),
          sink += kBlock;
  }

 private:
  int read_transitions(Index t, int steps) {
    const int width = chain_.transition->derivatives.size();
    transition_derivatives_->read(g_.lanes, t, steps, transition_.reserve(steps * width), width);
    return width;
  }

  Group<Real>& g_;
  const Chain& chain_;
  const int n_;
  const Index p_;
  std::unique_ptr<Reader> emission_derivatives_, transition_derivatives_;
  std::vector<const Real*> emitted_, moved_;  // by direction and state, into sources_
  Buffer<Real> sources_, sinks_, f_, u_, w_, tangents_;
  Buffer<Packet> emission_, transition_;
};

}  // namespace rootn::hmm
