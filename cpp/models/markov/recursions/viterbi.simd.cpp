// The forward recursion with max in place of the sum, on logarithms.
#include <utility>

#include "models/markov/recursions/lane_group.hpp"
#include "models/markov/recursions/paths.hpp"
#include "models/markov/recursions/segment_boundaries.hpp"

namespace rootn::hmm {
namespace {

constexpr double kTolerance = 1e-9;  // the most that a boundary may cost the path's log-density

/// Where a segment keeps, for each step and next state, the state that leads there best.
struct BackPointers {
  std::uint8_t* pointers;  // (steps, N, bytes, kLanes), at this segment's lane
  bool possible;
};

int bytes(int states) { return states > 256 ? 2 : 1; }

/// The state at step t that leads best to `next`.
template <int Bytes>
Index get_predecessor(const std::uint8_t* pointers, Index states, Index t, Index next) {
  const std::uint8_t* low = pointers + (t * states + next) * Bytes * kLanes;
  return Bytes == 1 ? low[0] : low[0] | low[kLanes] << 8;
}

class Decoder {
 public:
  Decoder(const EvaluatedChain& at, const Matrix& log_transitions)
      : chain_(at.chain),
        n_(chain_.states),
        entries_(chain_.entries.size()),
        log_transitions_(log_transitions),
        emissions_(at.emission.reader()) {
    logs_.reserve(kBlock * n_), best_.reserve(n_), last_.reserve(n_), from_.reserve(kBlock * n_);
    if (log_transitions.size()) return;
    log_probabilities_.reserve(kBlock * entries_);
    transitions_ = at.transition.reader();
    if (chain_.transition->is_constant()) read_log_transitions({}, 0, 1), transitions_.reset();
  }

  /// Fills `log_alpha_out` of one group. With `pointers`, also those and each lane's trail, and the
  /// path that would be best if each run ended its sequence.
  void operator()(Runs runs, std::uint8_t* pointers = nullptr,
                  BackPointers* back_pointers = nullptr, std::int64_t* path = nullptr) {
    const Lanes lanes(runs.data(), runs.size());
    const Packet lengths = make_packet([&](int l) { return lanes.length[l]; });
    const int n = n_;
    Packet *const logs = logs_.at(0), *const best = best_.at(0), *const last = last_.at(0);
    for (int j = 0; j < n; ++j)
      best[j] = make_packet([&](int l) { return runs[l < lanes.count ? l : 0].log_alpha_in[j]; });
    Packet undefined = broadcast(0);
    for (Index t = 0; t < lanes.steps; t += kBlock) {
      const int steps = lanes.block_at(t),
                common_steps = std::clamp<Index>(lanes.shortest - t, 0, steps);
      emissions_->read(lanes, t, steps, logs, n);
      if (transitions_) read_log_transitions(lanes, t, steps);
      advance(0, common_steps);
      // A comparison would pass over NaN.
      const Packet one = broadcast(1), sum = dot(steps * n, logs, 1, &one, 0);
      undefined = sum == sum ? undefined : sum;
      if (common_steps) std::copy_n(logs + (common_steps - 1) * n, n, last);
      for (int s = common_steps; s < steps; ++s) {
        const auto is_active = broadcast(t + s) < lengths;
        Packet* kept = kept_.reserve(n);
        std::copy_n(best, n, kept);
        advance(s, s + 1);
        for (int j = 0; j < n; ++j)
          best[j] = is_active ? best[j] : kept[j], last[j] = is_active ? logs[s * n + j] : last[j];
      }
      Packet maximum = broadcast(ExtendedExponentPacket::kZeroExponent);
      for (int j = 0; j < n; ++j) maximum = best[j] > maximum ? best[j] : maximum;
      for (int j = 0; j < n; ++j) best[j] -= maximum;
      if (pointers) store(steps * n, pointers + t * n * bytes(n) * kLanes);
    }
    std::array<Index, kLanes> ends{};
    for (int l = 0; l < kLanes; ++l)
      for (int j = 1; j < n; ++j) ends[l] = last[j][l] > last[ends[l]][l] ? j : ends[l];
    for (int l = 0; l < lanes.count; ++l) {
      for (int j = 0; j < n; ++j) runs[l].log_alpha_out[j] = best[j][l];
      if (!back_pointers) continue;
      const bool possible = defined_ && std::isfinite(last[ends[l]][l] + undefined[l]);
      back_pointers[runs[l].segment - chain_.streamed.segments.data()] = {pointers + l, possible};
    }
    if (path && bytes(n) == 1) trace<1>(lanes, pointers, ends, path);
    if (path && bytes(n) == 2) trace<2>(lanes, pointers, ends, path);
  }

 private:
  /// All lanes at once, since each step of one must wait for a load. Idle lanes repeat lane 0.
  template <int Bytes>
  void trace(const Lanes& lanes, const std::uint8_t* pointers, std::array<Index, kLanes> state,
             std::int64_t* path) const {
    const Index n = n_;
    const auto begin = lanes.begin;
    for (int l = 0; l < kLanes; ++l) {
      std::int64_t* out = path + begin[l];
      out[lanes.length[l] - 1] = state[l];
      for (Index t = lanes.length[l] - 2; t >= lanes.shortest - 1; --t)
        out[t] = state[l] = get_predecessor<Bytes>(pointers + l, n, t, state[l]);
    }
    for (Index t = lanes.shortest - 2; t >= 0; --t)
#pragma GCC unroll 8
      for (int l = 0; l < kLanes; ++l)
        path[begin[l] + t] = state[l] = get_predecessor<Bytes>(pointers + l, n, t, state[l]);
  }

  void read_log_transitions(const Lanes& lanes, Index t, int steps) {
    Packet* transitions = log_probabilities_.at(0);
    transitions_->read(lanes, t, steps, transitions, entries_);
    for (int k = 0; k < steps * entries_; ++k)
      transitions[k] = logarithm(transitions[k]),
      defined_ &= !std::isnan(simd::reduce_sum(transitions[k]));
  }

  void store(int count, std::uint8_t* out) {
    const Packet* from = from_.at(0);
    const auto put = [&](SignedBits x) { out = simd::store_low_bytes(out, x); };
    if (bytes(n_) == 1)
      for (int k = 0; k < count; ++k) put(SignedBits(from[k]));
    else
      for (int k = 0; k < count; ++k) put(SignedBits(from[k])), put(SignedBits(from[k]) >> 8);
  }

  /// Keeps the better of two ways into a state; of equals, the first.
  static EIGEN_ALWAYS_INLINE void update_best(Packet value, SignedBits state, Packet& best,
                                              SignedBits& from) {
    from = value > best ? state : from;
    best = value > best ? value : best;
  }

  template <int Width>
  static EIGEN_ALWAYS_INLINE void maximize(int n, const double* transitions, const Packet* u,
                                           Packet* best, Packet* from) {
    Packet maximum[Width];
    SignedBits source[Width] = {}, state{};
    for (int k = 0; k < Width; ++k) maximum[k] = u[0] + transitions[k];
    for (int i = 1; i < n; ++i) {
      state += 1;
      for (int k = 0; k < Width; ++k)
        update_best(u[i] + transitions[i * n + k], state, maximum[k], source[k]);
    }
    for (int k = 0; k < Width; ++k) best[k] = maximum[k], from[k] = Packet(source[k]);
  }

  template <int N>
  void advance_fixed(int begin, int end) {
    Packet best[N], u[N], *const logs = logs_.at(0), *const from = from_.at(0);
    const double* transitions = log_transitions_.data();
    for (int j = 0; j < N; ++j) best[j] = *best_.at(j);
    for (int s = begin; s < end; ++s) {
      for (int j = 0; j < N; ++j) u[j] = logs[s * N + j] += best[j];
      maximize<N>(N, transitions, u, best, from + s * N);
    }
    for (int j = 0; j < N; ++j) *best_.at(j) = best[j];
  }

  /// Adds the best past to each step's log-densities, and moves on.
  void advance(int begin, int end) {
    const int n = n_;
    const double* dense = log_transitions_.size() ? log_transitions_.data() : nullptr;
    if (dense && n == 2) return advance_fixed<2>(begin, end);
    if (dense && n == 3) return advance_fixed<3>(begin, end);
    if (dense && n == 4) return advance_fixed<4>(begin, end);
    Packet* const best = best_.at(0);
    for (int s = begin; s < end; ++s) {
      Packet *const u = logs_.at(s * n), *const from = from_.at(s * n);
      for (int j = 0; j < n; ++j) u[j] += best[j];
      int j = 0;
      for (; dense && j + 8 <= n; j += 8) maximize<8>(n, dense + j, u, best + j, from + j);
      for (; dense && j + 2 <= n; j += 2) maximize<2>(n, dense + j, u, best + j, from + j);
      for (; dense && j < n; ++j) maximize<1>(n, dense + j, u, best + j, from + j);
      for (; j < n; ++j) {
        const Packet* transitions = log_probabilities_.at(transitions_ ? s * entries_ : 0);
        Packet maximum = broadcast(-kInfinity);
        SignedBits source{};
        for (int k = chain_.into.starts[j]; k < chain_.into.starts[j + 1]; ++k) {
          const auto [i, entry] = chain_.into.links[k];
          update_best(u[i] + transitions[entry], SignedBits{} + i, maximum, source);
        }
        best[j] = maximum, from[j] = Packet(source);
      }
    }
  }

  const Chain& chain_;
  const int n_, entries_;
  const Matrix& log_transitions_;  // log P', if it is constant and mostly possible
  bool defined_ = !log_transitions_.hasNaN();
  std::unique_ptr<Reader> emissions_, transitions_;
  Buffer<Packet> logs_, best_, kept_, last_, from_, log_probabilities_;
};

/// Leads each segment's path to the first state of the next. It soon meets the path that it had.
void join(const Chain& chain, const std::vector<BackPointers>& back_pointers, std::int64_t* path) {
  const auto step = bytes(chain.states) == 1 ? get_predecessor<1> : get_predecessor<2>;
  for (Index k = back_pointers.size() - 1; k >= 0; --k) {
    const Segment& segment = chain.streamed.segments[k];
    std::int64_t* out = path + segment.begin;
    for (Index t = segment.length - 1; t >= 0 && !segment.last; --t) {
      const Index state = step(back_pointers[k].pointers, chain.states, t, out[t + 1]);
      if (std::exchange(out[t], state) == state) break;
    }
  }
}

}  // namespace

bool viterbi(const EvaluatedChain& at, std::int64_t* path) {
  const Chain& chain = at.chain;
  const SegmentPartition& partition = chain.streamed;
  const Index n = chain.states, stride = n * bytes(n) * kLanes;
  Matrix log_transitions;
  if (at.is_dense()) log_transitions = at.transposed.array().log();

  std::vector<Index> offsets{0};  // of each group's pointers
  for (std::size_t k = 0; k < partition.order.size(); k += kLanes)
    offsets.push_back(offsets.back() + partition.segments[partition.order[k]].length * stride);
  const std::unique_ptr<std::uint8_t[]> pointers(new std::uint8_t[offsets.back()]);
  std::vector<BackPointers> back_pointers(partition.segments.size());

  const auto probe = [&](Runs runs) {
    Decoder decode(at, log_transitions);
    for (std::size_t k = 0; k < runs.size(); k += kLanes) decode(runs.subspan(k));
  };
  const double cost = 2 * chain.estimate_row_cost();
  SegmentBoundarySolver(at, partition, {probe, nullptr, nullptr, kTolerance, cost})
      .solve(
          [&](Index task, Runs runs) {
            Decoder decode(at, log_transitions);
            for (std::size_t k = 0; k < runs.size(); k += kLanes)
              decode(runs.subspan(k), &pointers[offsets[(partition.tasks[task] + k) / kLanes]],
                     back_pointers.data(), path);
          },
          cost);
  join(chain, back_pointers, path);
  return std::ranges::all_of(back_pointers, &BackPointers::possible);
}

}  // namespace rootn::hmm
