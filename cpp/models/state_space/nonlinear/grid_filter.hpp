// The filter of one hidden state on a grid that checks its own adequacy.
//
// A grid that is too coarse inflates the likelihood, and so would attract an optimiser. Each
// evaluation therefore tests the spacing against the transition and against every filtered density,
// the range against the probability at its ends, and the band against the most surprising row. If a
// test fails, it continues on a grid made for those parameters.
#pragma once

#include "models/state_space/nonlinear/filter.hpp"
#include "models/state_space/nonlinear/grid_recursions.hpp"

namespace rootn::filtering {

struct Discretization {
  double lower, upper;  // of the state
  /// In the coordinate whose noise, given that of the observed states, is 1.
  double max_spacing, spacing;
  double max_end_probability;
  double min_log_cutoff, log_cutoff;  // probabilities under exp(-log_cutoff) are 0
};

class GridFilter final : public Filter {
 public:
  struct Adaptation {
    std::shared_ptr<GridFilter> filter;  // null if the original one is adequate
    ForwardPass pass;
    /// Empty, or "domain", "range", "spacing" or "row": what no affordable grid could satisfy.
    std::string failure;
  };

  /// `typical_transition` has the step and the inputs for which the nodes are evenly spaced.
  GridFilter(std::shared_ptr<const GridProblem> problem, Index typical_transition,
             const Vector& theta, const Discretization& discretization);

  double estimate_evaluation_cost() const override { return cost_; }
  Vector compute_terms(const Vector& theta) const override;
  Evaluation evaluate(const Vector& theta) const override;

  /// Finds a grid for theta. If `is_strict`, it has a margin for nearby parameters, and few nodes
  /// that it does not need.
  Adaptation adapt(const Vector& theta, bool is_strict) const;

  /// Whether the grid could be created. If not, only `adapt` may be called.
  bool is_valid() const { return transitions_.has_value(); }

  const Discretization& get_discretization() const { return discretization_; }
  const Vector& get_nodes() const { return transitions_->get_grid().get_nodes(); }
  GridRecursions create_recursions(const Vector& theta) const;
  TiledMatrix create_matrix(const Vector& theta, Index transition) const;

 private:
  /// The nodes from `lower` to `upper`, and `margin_count` more on each side. A margin ends sooner
  /// where the drift has lowered the stationary log-density by `max_decrease`.
  sde::StateGrid create_grid(double lower, double upper, Index margin_count = 0,
                             double max_decrease = kInfinity) const;

  /// The first sequence's initial point, or NaN.
  double compute_initial_point(const Vector& theta) const;

  /// Whether the first sequence's initial point, if any, is on a node under theta.
  bool is_anchored(const Vector& theta) const;

  /// Whether the spacing suits the transitions under theta.
  bool suits_transitions(const Vector& theta) const;

  /// The number of nodes in the range of `next`, with those that its ends add.
  Index count_nodes(const Discretization& next) const;

  /// Moves each end of `next` outwards if its probability is over `limit` and the domain continues,
  /// and otherwise inwards if `may_shrink`. Returns whether an end moved outwards.
  bool revise_range(const Vector& envelope, double limit, bool may_shrink,
                    Discretization& next) const;

  std::shared_ptr<const GridProblem> problem_;
  Index typical_transition_;
  Discretization discretization_;
  Vector scalars_;  // the reference parameters, and the typical transition
  double node_spacing_, initial_point_, cost_ = 0;
  bool is_too_large_ = false;
  std::optional<GridTransitions> transitions_;
};

}  // namespace rootn::filtering
