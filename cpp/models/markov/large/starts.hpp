// Starts for the search. Each is an M-step from an assignment of the rows to the states.
#pragma once

#include <mutex>

#include "models/markov/large/coordinates.hpp"
#include "models/markov/large/random.hpp"

namespace rootn::hmm::large {

/// What all starts of one model share. Threads may share it.
class StartGenerator {
 public:
  explicit StartGenerator(const Model& model);

  /// An independent start, from clusters of the rows. It changes the evaluator's theta.
  Vector generate_start(int index, Evaluator& evaluator) const;

  /// Overwrites a state's columns of `component_counts`, by clustering the rows in `occupancy`.
  void assign_components(const Matrix& occupancy, int state, Random& random,
                         Matrix& component_counts) const;

  const RowTable& get_features(bool are_magnitudes) const;

  /// The M-step from these counts, with the evaluator at `theta`.
  Vector estimate_parameters(const Evaluator& evaluator, const Vector& theta,
                             Matrix component_counts, const Matrix& transition_counts) const;

  const Model& model;

 private:
  std::vector<int> label_rows(int index, Random& random) const;

  Coordinates coordinates_;
  RowTable features_;
  mutable std::once_flag has_magnitudes_;
  mutable std::optional<RowTable> magnitudes_;
};

/// Added to each count of transitions in a start, so that EM can use every transition.
inline constexpr double kTransitionPseudocount = 0.2;

/// With discrete data, a start gives this share of each row to the other states, since EM cannot
/// raise a probability of 0.
inline constexpr double kDiscreteSpill = 0.1;

}  // namespace rootn::hmm::large
