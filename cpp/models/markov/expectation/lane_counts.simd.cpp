#include "models/markov/expectation/lane_counts.hpp"

#include "models/markov/chain/extended_exponent.hpp"
#include "models/markov/chain/formula_term.hpp"

namespace rootn::hmm {
namespace {

/// With more states, the transition product dominates and lanes of starts gain nothing.
constexpr int kMaxLaneStates = 8;
/// The packets in the tables of a pass: at most 16 MB with 8 lanes.
constexpr Index kMaxLaneTableSize = 1 << 18;
/// These floors change H only if a transition or a density ratio is as small, and they keep every
/// product in the normal range of doubles.
constexpr double kMinLaneTransition = 1e-30, kMinLaneLogDensity = -160;

/// Tables by rows. `densities` and `filtered` have an extra column for the scale of each row.
struct LaneWorkspace {
  std::vector<Packet> densities, transitions, initial, filtered;
  std::vector<Packet> occupancy, transition_counts, initial_counts;
  std::vector<double> outputs;
};

/// Fills `table` with the term's rows at each task's theta. Output k goes to `get_column(k)`.
template <class GetColumn>
void evaluate_term(const Term& term, std::span<const LaneTask> tasks, int width,
                   GetColumn get_column, std::vector<double>& outputs, std::vector<Packet>& table) {
  const Index rows = term.rows, size = rows * term.outputs;
  outputs.resize(std::max<Index>(outputs.size(), kLanes * size));
  table.resize(rows * width);
  const double* sources[kLanes];
  for (int l = 0; l < kLanes; ++l) {
    const bool is_used = l < std::ssize(tasks);
    if (is_used)
      static_cast<const FormulaTerm&>(term).evaluate_rows(*tasks[l].theta, &outputs[l * size]);
    sources[l] = &outputs[is_used * l * size];
  }
  for (int k = 0; k < term.outputs; ++k) {
    Packet* column = table.data() + get_column(k);
    Index t = 0;
    for (; t + kLanes <= rows; t += kLanes) {
      Tile tile;
      for (int l = 0; l < kLanes; ++l) tile.packet[l] = simd::load(sources[l] + k * rows + t);
      simd::transpose(tile);
      for (int s = 0; s < kLanes; ++s) column[(t + s) * width] = tile.packet[s];
    }
    for (; t < rows; ++t)
      column[t * width] = make_packet([&](int l) { return sources[l][k * rows + t]; });
  }
}

/// The inverse of `evaluate_term`: writes each lane of `table` to its task's matrix.
template <class GetColumn>
void store_counts(const std::vector<Packet>& table, Index rows, int width, GetColumn get_column,
                  std::span<const LaneTask> tasks, Matrix Counts::* member) {
  const int count = tasks.size();
  double* targets[kLanes];
  for (int l = 0; l < count; ++l) {
    Matrix& matrix = tasks[l].counts->*member;
    matrix.resize(rows, width);
    targets[l] = matrix.data();
  }
  for (int k = 0; k < width; ++k) {
    const Packet* column = table.data() + get_column(k);
    Index t = 0;
    for (; t + kLanes <= rows; t += kLanes) {
      Tile tile;
      for (int s = 0; s < kLanes; ++s) tile.packet[s] = column[(t + s) * width];
      simd::transpose(tile);
      for (int l = 0; l < kLanes; ++l)
        if (l < count) simd::store(targets[l] + k * rows + t, tile.packet[l]);
    }
    for (; t < rows; ++t)
      for (int l = 0; l < count; ++l) targets[l][k * rows + t] = column[t * width][l];
  }
}

/// Replaces the first row of a positive matrix by its stationary distribution, by state reduction.
void reduce_to_stationary(Packet* P, int n) {
  for (int k = n - 1; k > 0; --k) {
    Packet exit_rate = broadcast(0);
    for (int j = 0; j < k; ++j) exit_rate += P[k * n + j];
    for (int i = 0; i < k; ++i) {
      P[i * n + k] /= exit_rate;
      for (int j = 0; j < k; ++j) P[i * n + j] += P[i * n + k] * P[k * n + j];
    }
  }
  Packet total = P[0] = broadcast(1);
  for (int k = 1; k < n; ++k) {
    for (int i = 1; i < k; ++i) P[k] += P[i] * P[i * n + k];
    total += P[k];
  }
  for (int k = 0; k < n; ++k) P[k] /= total;
}

/// Adds the counts of one sequence, and returns its log-likelihood. N is the state count, or 0.
template <int N>
Packet add_sequence_counts(const Chain& chain, Index sequence, LaneWorkspace& workspace) {
  const int n = N ? N : chain.states;
  constexpr int kCapacity = N ? N : kMaxLaneStates;
  const Index begin = chain.offsets[sequence], end = chain.offsets[sequence + 1];
  const Index start_row = chain.start->rows > 1 ? sequence : 0;
  // Stores to packets may alias anything, so the loops read only local copies.
  const auto make_row_index = [](const Term& term) {
    return [codes = term.codes, last = term.rows - 1](Index t) {
      return !codes ? std::min(t, last) : codes[t] < last ? Index(codes[t]) : last;
    };
  };
  const auto get_emission_row = make_row_index(*chain.emission),
             get_transition_row = make_row_index(*chain.transition);
  const Packet *const densities = workspace.densities.data(), *const transitions =
                                                                  workspace.transitions.data();
  Packet *const filtered = workspace.filtered.data(), *const occupancy = workspace.occupancy.data(),
                *const transition_counts = workspace.transition_counts.data();

  Packet p[kCapacity], u[kCapacity], shift = broadcast(0);
  LogProduct scales;
  for (int j = 0; j < n; ++j) p[j] = workspace.initial[start_row * chain.start->outputs + j];
  for (Index t = begin; t < end; ++t) {
    const Packet *b = densities + get_emission_row(t) * (n + 1),
                 *P = transitions + get_transition_row(t) * n * n;
    Packet* f = filtered + (t - begin) * (n + 1);
    Packet c = u[0] = p[0] * b[0];
    for (int j = 1; j < n; ++j) c += u[j] = p[j] * b[j];
    const Packet scale = rescaling(c);
    for (int j = 0; j < n; ++j) {
      Packet sum = u[0] * P[j];
      for (int i = 1; i < n; ++i) sum += u[i] * P[i * n + j];
      p[j] = sum * scale;
    }
    shift += b[n], scales.times(scale);
    for (int j = 0; j < n; ++j) f[j] = u[j] * scale;
    f[n] = scale;
  }
  Packet total = p[0], w[kCapacity];
  for (int j = 1; j < n; ++j) total += p[j];

  // w is the density of the later rows given the next state, with mean 1 under the prediction.
  for (int j = 0; j < n; ++j) w[j] = inverse(total);
  for (Index t = end - 1; t >= begin; --t) {
    const Index row = get_emission_row(t), offset = get_transition_row(t) * n * n;
    const Packet *b = densities + row * (n + 1), *P = transitions + offset,
                 *f = filtered + (t - begin) * (n + 1);
    for (int i = 0; i < n; ++i) {
      const Packet probability = f[i];
      u[i] = P[i * n] * w[0];
      for (int j = 1; j < n; ++j) u[i] += P[i * n + j] * w[j];
      for (int j = 0; j < n; ++j) transition_counts[offset + i * n + j] += probability * w[j];
      occupancy[row * n + i] += probability * u[i];
    }
    for (int j = 0; j < n; ++j) w[j] = b[j] * f[n] * u[j];
  }
  for (int j = 0; j < n; ++j) workspace.initial_counts[start_row * n + j] += filtered[j] * u[j];
  return shift + logarithm(total) - scales.value();
}

}  // namespace

bool supports_lane_counts(const Chain& chain) {
  const Index n = chain.states;
  const Index table_size = chain.rows() * (n + 1) + chain.emission->rows * (3 * n + 1) +
                           3 * (chain.transition->rows + chain.start->rows) * n * n;
  return n <= kMaxLaneStates && std::ssize(chain.entries) == n * n &&
         table_size <= kMaxLaneTableSize;
}

void compute_lane_counts(const Chain& chain, std::span<const LaneTask> tasks) {
  thread_local LaneWorkspace thread_workspace;
  LaneWorkspace& workspace = thread_workspace;
  const int n = chain.states;
  const auto get_state_column = [](int j) { return j; };
  const auto get_entry_column = [&](int e) {
    return chain.entries[e].from * n + chain.entries[e].to;
  };
  const auto evaluate_transitions = [&](const Term& term, std::vector<Packet>& table) {
    evaluate_term(term, tasks, n * n, get_entry_column, workspace.outputs, table);
    for (Packet& x : table) x = x < kMinLaneTransition ? broadcast(kMinLaneTransition) : x;
  };

  evaluate_term(*chain.emission, tasks, n + 1, get_state_column, workspace.outputs,
                workspace.densities);
  for (Packet *b = workspace.densities.data(), *end = b + workspace.densities.size(); b < end;
       b += n + 1)
    exponentiate(b, n, kMinLaneLogDensity);
  evaluate_transitions(*chain.transition, workspace.transitions);
  if (!chain.stationary)
    evaluate_term(*chain.start, tasks, n, get_state_column, workspace.outputs, workspace.initial);
  else if (chain.start == chain.transition)
    workspace.initial = workspace.transitions;
  else
    evaluate_transitions(*chain.start, workspace.initial);
  for (Index r = 0; chain.stationary && r < chain.start->rows; ++r)
    reduce_to_stationary(&workspace.initial[r * n * n], n);

  workspace.filtered.resize(chain.rows() * (n + 1));
  workspace.occupancy.assign(chain.emission->rows * n, broadcast(0));
  workspace.transition_counts.assign(workspace.transitions.size(), broadcast(0));
  workspace.initial_counts.assign(chain.start->rows * n, broadcast(0));
  const auto add_counts = n == 2   ? add_sequence_counts<2>
                          : n == 3 ? add_sequence_counts<3>
                          : n == 4 ? add_sequence_counts<4>
                                   : add_sequence_counts<0>;
  Packet value = broadcast(0);
  for (Index k = 0; k < chain.sequences(); ++k) value += add_counts(chain, k, workspace);
  for (std::size_t k = 0; k < workspace.transitions.size(); ++k)
    workspace.transition_counts[k] *= workspace.transitions[k];

  for (std::size_t l = 0; l < tasks.size(); ++l) *tasks[l].value = value[l];
  store_counts(workspace.occupancy, chain.emission->rows, n, get_state_column, tasks,
               &Counts::state_occupancy);
  store_counts(workspace.transition_counts, chain.transition->rows, n * n, get_entry_column, tasks,
               &Counts::transition_counts);
  store_counts(workspace.initial_counts, chain.start->rows, n, get_state_column, tasks,
               &Counts::initial_counts);
}

}  // namespace rootn::hmm
