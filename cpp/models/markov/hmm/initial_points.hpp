// Reproducible initial points. Each assigns the rows to states, and fits the parameters to that.
#pragma once

#include "models/markov/hmm/em.hpp"

namespace rootn::hmm {

class InitialPoints {
 public:
  InitialPoints(const Model& model, const Em& em);

  /// Point k, which partitions the rows by their values and scores, averaged over some window.
  Vector generate_from_partition(int k) const;

  /// Point k of another kind: broad states around random rows, and random transitions.
  Vector generate_random(int k) const;

  /// Perturbation k of an optimum: one state is merged into the others, and then splits another.
  Vector perturb_optimum(const Vector& theta, int k) const;

  /// Point k of a more varied kind: states of any width or on any set of values, with persistent,
  /// periodic or sparse transitions.
  Vector generate_structured(int k) const;

  /// Perturbation k of another kind: new transitions of those forms, and perhaps one new state.
  Vector redraw_transitions(const Vector& theta, int k) const;

  /// Perturbation k of a model with mixture emissions: one component is redrawn, copied from
  /// another or exchanged with it.
  Vector move_component(const Vector& theta, int k) const;

 private:
  class Random;

  Matrix compute_smoothed_probabilities(const Vector& theta) const;
  Vector weight_rows_near(Index centre, double width) const;
  Vector draw_state_weights(double min_width, Random& random) const;
  Matrix draw_value_groups(Random& random) const;
  Matrix draw_transition_matrix(Random& random) const;

  Vector draw_feature(int k, int window, Random& random) const;
  std::vector<int> cluster_rows(int window, Random& random) const;
  Vector fit_parameters(Matrix probabilities, double smoothing, const Vector& initial_theta) const;

  const Model& model_;
  const Em& em_;
  const Index rows_;
  const int n_;
  Matrix features_;  // standardised: the observations, then the scores of the pooled fit
  Index observed_;
};

}  // namespace rootn::hmm
