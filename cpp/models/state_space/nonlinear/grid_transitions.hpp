// The transition matrices of the hidden state on one grid.
//
// They come from the closed-form density, or else from `TransitionKernel`. A step that is too short
// for the spacing is a few steps of a trinomial tree. Every row is scaled to a sum of 1, so that no
// grid creates probability.
#pragma once

#include "models/state_space/nonlinear/grid_problem.hpp"
#include "models/state_space/nonlinear/grid_steps.hpp"

namespace rootn::filtering {

class GridTransitions {
 public:
  /// `grid` belongs to the parameters `reference`, which also fix the number of substeps.
  GridTransitions(const GridProblem& problem, sde::StateGrid grid, const Vector& reference);

  const sde::StateGrid& get_grid() const { return grid_; }

  /// The nodes, with the last repeated up to a whole number of tiles.
  const Vector& get_padded_nodes() const { return padded_nodes_; }

  /// The matrix of one row of `transitions`, without probabilities under exp(-log_cutoff).
  TiledMatrix create_matrix(const Vector& theta, Index transition, double log_cutoff) const;

  /// The stationary log-density at each node, plus a constant.
  Vector compute_stationary_log_density(const Vector& theta, Index transition) const;

 private:
  /// For each node, the nodes within `sd_count` standard deviations of its drift's path.
  std::vector<Window> find_bands(const Matrix& coefficients, double step, double sd_count) const;

  /// (entries, outputs): a tape of the source and target of each entry.
  Matrix evaluate_at_entries(const Tape& tape, const Vector& scalars,
                             const TiledMatrix& matrix) const;

  const GridProblem& problem_;
  sde::StateGrid grid_;
  Vector padded_nodes_;
  Vector resolutions_;  // (transitions): the step's variance over the squared spacing
};

}  // namespace rootn::filtering
