// The passes that only go forward.
#include "models/markov/recursions/tangents.hpp"

namespace rootn::hmm {
namespace {

template <class Real>
class Filter {
 public:
  Filter(const EvaluatedChain& at, const Outputs& outputs) : g_(at), outputs_(outputs) {}

  bool operator()(Runs runs) {
    g_.take(runs, false);
    return g_.filter([&](Index t, int steps) {
      if (outputs_.distributions) write(t, steps);
    });
  }

 private:
  void write(Index t, int steps) {
    const int n = g_.n;
    Real* distributions = g_.p(t);
    if (outputs_.kind != StateProbabilityKind::predicted) g_.filtered(t, steps, distributions);
    Real scales[kBlock];
    for (int s = 0; s < steps; ++s) scales[s] = inverse(total(distributions + s * n, n));
    Packet values[kBlock];
    for (int j = 0; j < n; ++j) {
      for (int s = 0; s < steps; ++s) {
        const Real x = distributions[s * n + j] * scales[s];
        values[s] =
            outputs_.kind == StateProbabilityKind::log_filtered ? logarithm(x) : to_packet(x);
      }
      scatter(values, g_.lanes, t, steps, outputs_.distributions + j * g_.chain.rows());
    }
  }

  Group<Real> g_;
  const Outputs& outputs_;
};

template <class Real>
class Transfer {
 public:
  explicit Transfer(const EvaluatedChain& at) : g_(at) {}

  bool operator()(Runs runs) {
    const int n = g_.n;
    g_.take(runs, false);
    Real* distributions = distributions_.reserve(n * n);
    for (int k = 0; k < n * n; ++k) distributions[k] = broadcast(k / n == k % n);
    std::vector<LogProduct> scales(n);
    Packet shift = broadcast(0);
    for (Index t = 0; t < g_.lanes.steps && g_.range.is_safe(); t += kBlock) {
      shift += g_.read(t, g_.lanes.block_at(t));
      for (int i = 0; i < n; ++i)
        g_.advance(t, g_.lanes.block_at(t), distributions + i * n, scales[i]);
    }
    for (int i = 0; i < n; ++i)
      g_.finish(distributions + i * n, shift - scales[i].value(), i * (n + 1));
    return g_.range.is_safe();
  }

 private:
  Group<Real> g_;
  Buffer<Real> distributions_;
};

template <class Real>
class Score {
 public:
  Score(const EvaluatedChain& at, double* scores) : g_(at), tangents_(g_), scores_(scores) {}

  bool operator()(Runs runs) {
    g_.take(runs, false);
    tangents_.begin();
    return g_.filter([&](Index t, int steps) { write(t, steps); });
  }

 private:
  /// The total of a tangent over that of the distribution is the gradient of the rows so far.
  void write(Index t, int steps) {
    check_interrupt();
    const int n = g_.n;
    const Real* distributions = g_.p(t);
    Real scales[kBlock];
    for (int s = 0; s < steps; ++s) scales[s] = inverse(total(distributions + (s + 1) * n, n));
    tangents_.prepare(t, steps, nullptr);
    for (Index r = 0; r < g_.chain.parameters; ++r) {
      const Real* w = tangents_.advance(r, t, steps);
      Packet terms[kBlock], so_far = broadcast(0);
      for (int s = 0; s < steps; ++s) {
        const Packet now = to_packet(Real(total(w + (s + 1) * n, n) * scales[s]));
        terms[s] = now - so_far, so_far = now;
      }
      scatter(terms, g_.lanes, t, steps, scores_ + r * g_.chain.rows());
      for (int j = 0; j < n; ++j) tangents_[r][j] += distributions[steps * n + j] * Real(-so_far);
    }
  }

  Group<Real> g_;
  Tangents<Real> tangents_;
  double* scores_;
};

}  // namespace

void filter(const EvaluatedChain& at, Runs runs, const Outputs& outputs) {
  run_groups<Filter>(at, runs, outputs);
}

void transfer(const EvaluatedChain& at, Runs runs) { run_groups<Transfer>(at, runs); }

void score(const EvaluatedChain& at, Runs runs, double* scores) {
  run_groups<Score>(at, runs, scores);
}

}  // namespace rootn::hmm
