// A Poisson process whose rate follows a hidden chain in continuous time.
#pragma once

#include <cstdint>
#include <vector>

#include "models/markov/chain/parameter_index_matrix.hpp"

namespace rootn::hmm {

struct Process {
  ParameterIndexMatrix intensities;  // (N, N): the rates of events on the diagonal, and Q off it
  Matrix initial;  // (N, p + 1): an affine map of theta; empty for the stationary distribution
  Index parameters;

  int states() const { return intensities.indices.rows(); }
};

/// Row k is a time interval with no event inside it.
struct Gaps {
  Vector lengths;
  Vector events;  // 1 if an event ends it, else 0
};

/// The log-likelihood with all in logarithms: slow, but right even if a transition probability
/// underflows.
double log_likelihood_in_logs(const Process& process, const Gaps& gaps, const Vector& theta,
                              const Vector& initial_distribution);

/// Whether a step of the chain may lose a transition to underflow. That takes a Q with zeros.
bool may_underflow(const Process& process, const Vector& theta, double longest_gap);

/// Times from 0, until there are `count` or `end` is passed. `states` gets the state at each.
std::vector<double> simulate_events(const Matrix& intensities, int first_state, Index count,
                                    double end, std::uint64_t seed,
                                    std::vector<std::int64_t>& states);

}  // namespace rootn::hmm
