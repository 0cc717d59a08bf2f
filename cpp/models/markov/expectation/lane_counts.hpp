// The E-step at several parameter vectors at once, one in each SIMD lane.
//
// Unlike the exact recursions, it needs no segment boundaries and has almost no set-up cost. It
// bounds densities and transition probabilities from below, so it serves only to screen starts.
#pragma once

#include <span>

#include "models/markov/chain/chain.hpp"

namespace rootn::hmm {

/// Expected counts, by row and output of each term.
struct Counts {
  Matrix state_occupancy, transition_counts, initial_counts;
};

struct LaneTask {
  const Vector* theta;
  double* value;   // out: H
  Counts* counts;  // out
};

/// Whether every transition is an entry of the chain, and its tables fit in the cache.
bool supports_lane_counts(const Chain& chain);

/// Runs 1 to `get_lane_count()` tasks. No result depends on the other tasks. Every term of the
/// chain must be a FormulaTerm.
void compute_lane_counts(const Chain& chain, std::span<const LaneTask> tasks);

}  // namespace rootn::hmm
