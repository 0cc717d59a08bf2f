// A large hidden Markov model with its data, and its E-step.
#pragma once

#include "models/markov/large/dense_smoother.hpp"
#include "models/markov/large/em_term.hpp"

namespace rootn::hmm::large {

struct Model {
  std::shared_ptr<const Chain> chain;  // each of its terms is an EmTerm
  std::shared_ptr<const Domain> domain;
  std::shared_ptr<const RowTable> data;
  int category_count = 0;  // if the one column of `data` has category indices
  Vector frequencies;      // of the rows, or empty. Only a model with one state can have them.

  const EmTerm& get_emission() const { return static_cast<const EmTerm&>(*chain->emission); }
  const EmTerm& get_transition() const { return static_cast<const EmTerm&>(*chain->transition); }
  const EmTerm& get_start() const { return static_cast<const EmTerm&>(*chain->start); }

  /// The operations of one E-step.
  double estimate_evaluation_cost() const {
    constexpr double kRowOverhead = 150;      // of the normalisations in both directions
    constexpr double kSparseStateCost = 200;  // forbidden transitions need extended exponents
    const Index n = chain->states;
    const double sparse_cost = std::ssize(chain->entries) < n * n ? kSparseStateCost * n : 0;
    return chain->rows() * (kRowOverhead + sparse_cost + chain->estimate_row_cost());
  }

  /// The model on evenly spaced blocks of rows, about `row_count` in all.
  Model select_subsample(Index row_count) const;
};

/// Evaluates a model on one thread at a time, and keeps its buffers between calls.
class Evaluator {
 public:
  explicit Evaluator(const Model& model);
  Evaluator(const Evaluator&) = delete;

  /// H, with probabilities of exactly 0 where theta has them.
  double compute_value(const Vector& theta);

  /// The log-density of each row, given the earlier ones.
  Vector compute_terms(const Vector& theta);

  /// The E-step. It returns H; the statistics are valid only if that is finite.
  double compute_statistics(const Vector& theta, Statistics& statistics);

  /// Prepares `estimate_parameters`, without an E-step.
  void evaluate_terms(const Vector& theta, double floor = kProbabilityFloor);

  // The remaining methods refer to the last theta.

  /// (rows, N): the smoothed probabilities of the states.
  Matrix compute_occupancy() const;

  /// (N, N): the expected transitions in the last E-step.
  Matrix get_transition_counts() const;

  /// Divides each state's column among the components of its mixture.
  void split_occupancy(const Matrix& occupancy, Matrix& component_counts) const;

  /// The M-step from other counts: (rows, components) and (N, N).
  void estimate_parameters(Matrix component_counts, const Matrix& transition_counts,
                           Statistics& statistics) const;

 private:
  void compute_weights(const Initial& initial);
  void weigh_independent_rows();

  const Model& model_;
  TermValues emission_, transition_, start_;
  std::shared_ptr<Chain> chain_;  // reads those tables
  std::optional<DenseSmoother> smoother_;
  Weights weights_;
  Matrix component_counts_;
};

}  // namespace rootn::hmm::large
