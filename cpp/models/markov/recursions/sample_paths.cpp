#include "base/parallel.hpp"
#include "models/markov/recursions/paths.hpp"
#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kStepsPerCheck = 1 << 16;

/// The index at which the cumulative weight exceeds the given fraction of their total.
int draw(const double* weights, int count, double uniform) {
  double left = 0;
  for (int k = 0; k < count; ++k) left += weights[k];
  left *= uniform;
  int chosen = 0;
  for (int k = 0; k < count && left >= 0; left -= weights[k++])
    if (weights[k] > 0) chosen = k;
  return chosen;
}

class Sampler {
 public:
  Sampler(const EvaluatedChain& at, bool given_data)
      : at_(at),
        chain_(at.chain),
        transitions_(tabulate(*chain_.transition, at.theta, Quantity::values)) {
    if (!given_data) return;
    filtered_.resize(chain_.rows(), chain_.states);
    compute_state_probabilities(at, StateProbabilityKind::log_filtered, filtered_.data());
  }

  void forward(Index sequence, const double* uniforms, std::int64_t* path) const {
    std::vector<double> weights(chain_.states);
    Index t = chain_.offsets[sequence];
    path[t] = draw(at_.initial.distribution(sequence), chain_.states, uniforms[t]);
    for (; t + 1 < chain_.offsets[sequence + 1]; ++t) {
      if (t % kStepsPerCheck == 0) check_interrupt();
      const auto links = links_of(chain_.out_of, path[t]);
      for (std::size_t k = 0; k < links.size(); ++k) weights[k] = get_transition(t, links[k].entry);
      path[t + 1] = links[draw(weights.data(), links.size(), uniforms[t + 1])].state;
    }
  }

  /// Each state from its filtered distribution, given the one that follows.
  void backward(Index sequence, const double* uniforms, std::int64_t* path) const {
    std::vector<double> weights(chain_.states);
    Index t = chain_.offsets[sequence + 1] - 1;
    for (int j = 0; j < chain_.states; ++j) weights[j] = std::exp(filtered_(t, j));
    path[t] = draw(weights.data(), chain_.states, uniforms[t]);
    for (--t; t >= chain_.offsets[sequence]; --t) {
      if (t % kStepsPerCheck == 0) check_interrupt();
      const auto links = links_of(chain_.into, path[t + 1]);
      double maximum = -kInfinity;
      for (const auto [i, entry] : links)
        if (get_transition(t, entry) > 0) maximum = std::max(maximum, filtered_(t, i));
      for (std::size_t k = 0; const auto [i, entry] : links)
        weights[k++] =
            std::exp(std::min(0.0, filtered_(t, i) - maximum)) * get_transition(t, entry);
      path[t] = links.empty() ? 0 : links[draw(weights.data(), links.size(), uniforms[t])].state;
    }
  }

 private:
  static std::span<const Adjacency::Link> links_of(const Adjacency& groups, int state) {
    return {groups.links.data() + groups.starts[state],
            groups.links.data() + groups.starts[state + 1]};
  }

  double get_transition(Index t, int entry) const {
    return transitions_(chain_.transition->row(t), entry);
  }

  const EvaluatedChain& at_;
  const Chain& chain_;
  RowMatrix transitions_;
  Matrix filtered_;  // logarithms
};

}  // namespace

void sample_paths(const EvaluatedChain& at, bool given_data, const double* uniforms, Index count,
                  std::int64_t* paths) {
  const Sampler sampler(at, given_data);
  const Index rows = at.chain.rows();
  parallel_for(count, 200.0 * count * rows * at.chain.states, [&](Index k) {
    for (Index sequence = 0; sequence < at.chain.sequences(); ++sequence)
      (sampler.*(given_data ? &Sampler::backward : &Sampler::forward))(
          sequence, uniforms + k * rows, paths + k * rows);
  });
}

}  // namespace rootn::hmm
