// The forward and backward recursions on one grid, at one value of the parameters.
#pragma once

#include <optional>

#include "models/state_space/nonlinear/grid_transitions.hpp"

namespace rootn::filtering {

/// The log-likelihood, with the evidence of whether the grid was adequate for it.
struct ForwardPass {
  Vector terms;
  Vector envelope;             // (nodes): the largest initial or filtered probability
  double max_alternation = 0;  // of the alternating sums, which are near 0 for a resolved density
  /// The largest log of a row's highest density over its predictive density. Omitting probabilities
  /// under exp(-log_cutoff) changes a term by up to exp(max_surprise - log_cutoff).
  double max_surprise = 0;
  Index most_surprising_row = -1;
  double cost = 0;
};

/// Probabilities of shape (n, nodes), and paths of node indices of shape (n, paths).
struct GridStates {
  RowMatrix predicted, filtered, smoothed, paths;
};

class GridRecursions {
 public:
  GridRecursions(const GridProblem& problem, const GridTransitions& transitions,
                 const Vector& theta, double log_cutoff);

  /// The initial probabilities of the sequence that starts at `row`.
  Vector compute_initial_probabilities(Index row) const;

  /// It stops at a row whose density is 0. `states`, if given, gets the predicted and filtered
  /// ones.
  ForwardPass run_forward(GridStates* states = nullptr);

  /// Completes the `states` of a forward pass. `uniforms`, (n, paths), decide the sampled paths.
  void run_backward(GridStates& states, const RowMatrix& uniforms);

 private:
  /// Calls visit(matrix, weight) for each of the one or two matrices that lead to `row`.
  template <class Visit>
  void visit_matrices(Index row, Visit visit);

  /// Prepares a pass, in which each matrix is created at its first use and freed after its last.
  void count_uses();

  const double* load_row(Index row);

  const GridProblem& problem_;
  const GridTransitions& transitions_;
  Vector theta_, scalars_;
  double log_cutoff_, cost_ = 0;
  std::vector<std::unique_ptr<TiledMatrix>> matrices_;
  std::vector<Index> use_counts_;
  std::optional<Evaluator> increment_density_;
};

}  // namespace rootn::filtering
