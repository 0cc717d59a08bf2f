// The forward and backward recursions of one group of lanes, with the numbers that they keep.
#pragma once

#include <type_traits>

#include "base/parallel.hpp"
#include "models/markov/chain/reader.hpp"
#include "models/markov/recursions/block_recursions.hpp"
#include "models/markov/recursions/passes.hpp"

namespace rootn::hmm {

/// Numbers that are not cleared, from memory that this thread has used before.
template <class Real>
class Buffer {
 public:
  Buffer() {
    if (spare().empty()) return;
    data_ = std::move(spare().back());
    spare().pop_back();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { spare().push_back(std::move(data_)); }

  Real* reserve(Index size) {
    if (std::ssize(data_) < size) grow(size);
    return data_.data();
  }
  Real* at(Index k) { return data_.data() + k; }

 private:
  /// Touching new pages is slow, so a large buffer grows in interruptible steps.
  [[gnu::noinline]] void grow(Index size) {
    constexpr Index kStep = (1 << 23) / sizeof(Real);
    data_.reserve(size);
    for (; std::ssize(data_) + kStep < size; check_interrupt()) data_.resize(data_.size() + kStep);
    data_.resize(size);
  }

  static std::vector<std::vector<Real>>& spare() {
    thread_local std::vector<std::vector<Real>> pool;
    return pool;
  }
  std::vector<Real> data_;
};

template <class Real>
class Group {
 public:
  static constexpr bool kIsPacket = std::is_same_v<Real, Packet>;

  explicit Group(const EvaluatedChain& evaluated_chain)
      : at(evaluated_chain),
        chain(at.chain),
        n(chain.states),
        entries_(chain.entries.size()),
        varying_(!chain.transition->is_constant()),
        dense_(kIsPacket && at.is_dense()),
        emissions_(kIsPacket ? at.emission.density_reader() : at.emission.reader()) {
    workspace_.reserve(2 * n);
    if (varying_) transitions_ = at.transition.reader();
    if (!dense_ && !varying_) std::copy_n(constants(), entries_, probabilities_.reserve(entries_));
  }

  /// Takes up the first runs. With `keep`, every step's numbers stay; else only the last block's.
  void take(Runs all, bool keep) {
    lanes = Lanes(all.data(), all.size());
    runs = all.first(lanes.count);
    keep_ = keep, range = {};
    const Index steps = keep ? lanes.steps : kBlock;
    b_.reserve(steps * (n + 1));
    p_.reserve((steps + 1) * n);
    if (varying_) probabilities_.reserve(steps * entries_);
    if (kIsPacket && at.has_rare_transition) range.small(broadcast(kMinSafeProbability / 2));
  }

  const Run& run(int lane) const { return runs[lane < lanes.count ? lane : 0]; }

  // The numbers of the block that starts at step t.
  Real* b(Index t) { return b_.at(keep_ * t * (n + 1)); }
  Real* p(Index t) { return p_.at(keep_ * t * n); }
  Real* workspace() { return workspace_.at(0); }

  /// Exponentiates logarithms that are at most 0.
  void load(Real& x, Packet log) {
    if constexpr (kIsPacket)
      x = clamped_exp(log);
    else
      set_exp(x, log);
  }

  /// Calls action(matrix) with the transitions from step t on, in their fastest form.
  template <class Action>
  void with_transitions(Index t, Action action) {
    if constexpr (kIsPacket) {
      const double *columns = at.P.data(), *rows = at.transposed.data();
      if (dense_ && n == 2) return action(Dense<2>{n, columns, rows, at.is_positive});
      if (dense_ && n == 3) return action(Dense<3>{n, columns, rows, at.is_positive});
      if (dense_ && n == 4) return action(Dense<4>{n, columns, rows, at.is_positive});
      if (dense_) return action(Dense<0>{n, columns, rows, at.is_positive});
    }
    const Index stride = varying_ * entries_;
    action(Sparse<Real>{&chain, probabilities_.at(keep_ * t * stride), stride});
  }

  /// Reads the block's densities and transitions, and returns the logarithm taken out of them.
  Packet read(Index t, int steps) {
    Packet* packets = as_packets(b(t), steps * (n + 1));
    emissions_->read(lanes, t, steps, packets, n + 1);
    pad(packets, n + 1, n, lanes, t, steps, kIsPacket);
    Packet shift = broadcast(0);
    if constexpr (kIsPacket) {
      pad(packets + n, n + 1, 1, lanes, t, steps, 0);
      for (int s = 0; s < steps; ++s) shift += packets[s * (n + 1) + n];
    } else {
      for (int s = 0; s < steps; ++s) {
        Packet *logs = packets + s * (n + 1),
               largest = broadcast(ExtendedExponentPacket::kZeroExponent);
        for (int j = 0; j < n; ++j) largest = logs[j] > largest ? logs[j] : largest;
        for (int j = 0; j < n; ++j) set_exp(b(t)[s * (n + 1) + j], logs[j] - largest);
        shift += largest;
      }
    }
    if (!varying_) return shift;
    Real* transitions = probabilities_.at(keep_ * t * entries_);
    packets = as_packets(transitions, steps * entries_);
    transitions_->read(lanes, t, steps, packets, entries_);
    Range transition_range;
    for (int k = 0; k < steps * entries_; ++k)
      transition_range.small(packets[k]), transitions[k] = packets[k];
    if (kIsPacket)
      range.small(transition_range.minimum() * (kMinSafeProbability / kMinTransitionProbability));
    return shift;
  }

  /// Filters the block that was read, from `distribution`. Lanes that end in it leave their last
  /// distribution there.
  void advance(Index t, int steps, Real* distribution, LogProduct& scales) {
    Real *const distributions = p(t), *const block = b(t);
    std::copy_n(distribution, n, distributions);
    with_transitions(t,
                     [&](auto P) { forward(P, steps, block, distributions, workspace(), range); });
    const int common_steps = std::clamp<Index>(lanes.shortest - t, 0, steps);
    LogProduct product = scales;
    for (int s = 0; s < common_steps; ++s) product.times(block[s * (n + 1) + n]);
    std::copy_n(distributions + common_steps * n, n, distribution);
    for (int s = common_steps; s < steps; ++s) {
      const auto is_active = broadcast(t + s) < lengths();
      product.times(choose(is_active, block[s * (n + 1) + n], Real(broadcast(1))));
      for (int j = 0; j < n; ++j)
        distribution[j] = choose(is_active, distributions[(s + 1) * n + j], distribution[j]);
    }
    scales = product;
  }

  /// Writes the last distribution and the log-density of each run to `log_alpha_out`, at the given
  /// offset.
  void finish(const Real* distribution, Packet log_density, int offset = 0) {
    const Real sum = total(distribution, n), scale = inverse(sum);
    for (int j = 0; j <= n; ++j) {
      const Packet x =
          j < n ? logarithm(Real(distribution[j] * scale)) : log_density + logarithm(sum);
      for (int l = 0; l < lanes.count; ++l) runs[l].log_alpha_out[offset + j] = x[l];
    }
  }

  /// The whole forward pass, with visit(t, steps) after each block. False if it left the range.
  template <class Visit>
  bool filter(Visit visit) {
    Real* distribution = last_.reserve(n);
    for (int j = 0; j < n; ++j) {
      load(distribution[j], make_packet([&](int l) { return run(l).log_alpha_in[j]; }));
      range.small(distribution[j]);
    }
    LogProduct scales;
    Packet shift = broadcast(0);
    for (Index t = 0; t < lanes.steps && range.is_safe(); t += kBlock) {
      check_interrupt_if_large();
      shift += read(t, lanes.block_at(t));
      advance(t, lanes.block_at(t), distribution, scales);
      visit(t, lanes.block_at(t));
    }
    finish(distribution, shift - scales.value());
    return range.is_safe();
  }

  /// Called once per block. With fewer states, reading the clock would cost more than 1% of that.
  void check_interrupt_if_large() const {
    if (n >= 32) check_interrupt();
  }

  /// After `filter`: each lane's last distribution.
  const Real* last() { return last_.at(0); }

  /// out[s * N + j]: the distribution of the state at step t + s given that row too, up to a
  /// factor.
  void filtered(Index t, int steps, Real* out) {
    const Real *distributions = p(t), *block = b(t);
    for (int s = 0; s < steps; ++s, block += n + 1)
      for (int j = 0; j < n; ++j) *out++ = *distributions++ * block[j] * block[n];
  }

  Packet lengths() const {
    return make_packet([&](int l) { return lanes.length[l]; });
  }

  const EvaluatedChain& at;
  const Chain& chain;
  const int n;
  Lanes lanes;
  Runs runs;
  Range range;

 private:
  Packet* as_packets(Real* target, Index size) {
    if constexpr (kIsPacket)
      return target;
    else
      return packets_.reserve(size);
  }

  const Packet* constants() {
    at.transition.reader()->read(lanes, 0, 1, packets_.reserve(entries_), entries_);
    return packets_.at(0);
  }

  const int entries_;
  const bool varying_, dense_;
  bool keep_ = false;
  std::unique_ptr<Reader> emissions_, transitions_;
  Buffer<Real> b_, p_, probabilities_, last_, workspace_;
  Buffer<Packet> packets_;
};

/// Calls pass(group, runs) on each group of lanes: with doubles, then with extended exponents if
/// those leave the safe range.
template <template <class> class Pass, class... Arguments>
void run_groups(const EvaluatedChain& at, Runs runs, const Arguments&... arguments) {
  Pass<Packet> packets(at, arguments...);
  std::optional<Pass<ExtendedExponentPacket>> extended;
  for (std::size_t k = 0; k < runs.size(); k += kLanes) {
    if (packets(runs.subspan(k))) continue;
    if (!extended) extended.emplace(at, arguments...);
    (*extended)(runs.subspan(k));
  }
}

}  // namespace rootn::hmm
