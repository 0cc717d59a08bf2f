// Recursive maximum likelihood, with averaging.
//
// Rows come in blocks, within which theta is constant. After a block with score S and outer
// products of scores I, with A the sum of all such I over t rows,
//
//   theta   += gain (A / t)^-1 S,    gain = t^(-3/4) up to a factor, and at least 1 / memory,
//   average += A^-1 (S + I (theta - average)).
//
// The second is the mean of where a Newton step from each block would lead, so it is efficient from
// the first row on. Blocks end at fixed counts of rows, so the cutting into chunks has no effect.
//
// I estimates the information only if the model is right: under heavy tails it is far too large.
// The observed information is I less the sum of f_j b_j'' / b_j over rows and states, with filtered
// probabilities f and emission densities b, up to terms whose mean is about 0. A second average
// uses that, and replaces the first wherever the two informations differ significantly.
#pragma once

#include "contrast/feasible_set.hpp"
#include "models/markov/chain/chain.hpp"
#include "models/markov/chain/formula_term.hpp"

namespace rootn::hmm {

/// The mean of the blocks' Newton estimates, weighted by one estimate of their information.
struct NewtonAverage {
  Vector value;
  Matrix information;  // A
};

/// The state of a stream between chunks.
struct RecursiveState {
  // The rows before the open block, those in it, and those that the recursion began with. While
  // that last is 0, theta is fixed.
  double closed, open, first;
  double weight;  // of the closed rows, after forgetting

  Vector theta;
  NewtonAverage outer_average, observed_average;
  Matrix variance;  // of the scores' weighted sum
  Vector drift;     // the recent scores' weighted sum
  Vector visits;    // (N), weighted

  Vector score, block_visits;  // of the open block
  Matrix outer, emission_curvature;

  Vector distribution;  // (N) filtered; empty before the first row
  Matrix tangents;      // (p, N): its derivative

  // The open block's latest rows, which `emission_curvature` does not include yet: the emission's
  // columns, then the filtered probabilities. Empty before the first row.
  Matrix pending_rows;

  static RecursiveState create_initial(const Vector& theta, int states);
};

class RecursiveEstimator {
 public:
  /// Row t of `arrivals` is the step into row t. `forgetting` is 1 for none.
  RecursiveEstimator(const Chain& chain, const Term& arrivals, const FeasibleSet& feasible_set,
                     double forgetting);

  enum class Stop { done, impossible, change_detected };

  /// Takes rows from `row` on, which it advances. It reports a change, after a block, if recent
  /// scores are too far from 0 to be tracked by small steps.
  Stop run(RecursiveState& memory, Index& row) const;

  /// Takes the rows seen so far, under a fixed theta, as the first block.
  void release(RecursiveState& memory) const;

  /// The average with the open block in it, moved into the feasible set, and its covariance.
  /// `is_sandwich` tells whether they use the observed information.
  Vector estimate(RecursiveState memory, Matrix& covariance, Flags& at_bound,
                  bool& is_sandwich) const;

 private:
  static constexpr Index kPendingRowCount = 256;

  void add_emission_curvature(RecursiveState& memory, Index row_count) const;
  double block_length(const RecursiveState& memory) const;
  void close_block(RecursiveState& memory) const;
  void step(RecursiveState& memory, const Vector& score) const;
  bool has_detected_change(const RecursiveState& memory) const;
  Vector forgetting_factors(RecursiveState& memory) const;
  Vector maximize_quadratic(const Vector& from, const Vector& derivative,
                            const Matrix& curvature) const;

  const Chain& chain_;
  const FormulaTerm& emission_;
  const Term& arrivals_;
  FeasibleSet feasible_set_;
  double forgetting_, span_;  // the memory, in rows
};

}  // namespace rootn::hmm
