// Starts near a local maximum. Each merges one state into another, and splits a third.
#pragma once

#include "models/markov/large/starts.hpp"

namespace rootn::hmm::large {

class MoveGenerator {
 public:
  /// The evaluator must not be used for anything else while moves are generated.
  MoveGenerator(const StartGenerator& starts, Evaluator& evaluator, Vector theta);

  /// The moves in order of promise. Threads may call it at once.
  Vector generate_move(int index) const;

  /// A move that replaces a collapsed state.
  Vector replace_state(int state, int attempt) const;

 private:
  Vector apply_move(int removed, int divided, bool uses_magnitudes, int seed) const;

  const StartGenerator& starts_;
  const Evaluator& evaluator_;
  Vector theta_;
  Matrix occupancy_, transition_counts_;
  std::vector<int> removal_order_, division_order_;
};

}  // namespace rootn::hmm::large
