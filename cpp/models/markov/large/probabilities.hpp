// Terms whose parameters are probabilities: transitions, the initial distribution and categories.
#pragma once

#include "models/markov/large/em_term.hpp"

namespace rootn::hmm::large {

/// Rows of probabilities that each sum to 1, concatenated. A row has at most one reference cell,
/// which is 1 minus the others.
struct ProbabilityTable {
  static constexpr int kConstant = -1, kReference = -2;

  std::vector<int> indices;    // in theta, or one of the two values above
  Vector constants;            // 0 in the other cells
  std::vector<Index> offsets;  // row i is cells [offsets[i], offsets[i + 1])

  /// NaN where a probability is negative.
  Vector evaluate(const Vector& theta, double floor) const;

  /// `weights` has the derivative of H in each cell.
  void add_gradient(const double* weights, Vector& gradient) const;

  /// Adds the relative frequencies of `counts` as the M-step.
  void add_estimates(const double* counts, Statistics& statistics) const;

  /// Adds the gradient and the M-step of the sum of counts times log-probabilities.
  void accumulate_logarithms(const Vector& theta, const Vector& counts,
                             Statistics& statistics) const;

  void declare_parameters(Domain& domain) const;
};

/// A constant term with one output for each cell.
std::shared_ptr<EmTerm> create_probability_term(ProbabilityTable table);

/// `table` has a row for each state, and the one column of `data` has category indices or NaN.
std::shared_ptr<EmTerm> create_categorical_term(ProbabilityTable table,
                                                std::shared_ptr<const RowTable> data);

}  // namespace rootn::hmm::large
