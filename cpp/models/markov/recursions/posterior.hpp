// What the data say about the states, and the likelihood with its derivatives.
#pragma once

#include "models/markov/recursions/passes.hpp"

namespace rootn::hmm {

/// One for each sequence: -infinity if it is impossible.
Vector log_likelihoods(const EvaluatedChain& at);

/// Writes a distribution of the state for each row, (rows, N) by columns, and returns the
/// log-likelihoods. Where the data have become impossible it is 0.
Vector compute_state_probabilities(const EvaluatedChain& at, StateProbabilityKind kind,
                                   double* out);

/// H, and its derivative in each number that the terms give.
struct Weights {
  double value;
  Matrix emission;    // (its rows, N)        in log b: the expected visits
  Matrix transition;  // (its rows, entries)  in P: the expected transitions over their probability
  Matrix initial;     // (N, rows of start)   in the initial distribution
};

Weights expect(const EvaluatedChain& at);

/// H with its gradient, and its Hessian if that is asked for.
double differentiate(const Chain& chain, const Vector& theta, Vector& gradient, Matrix* hessian);

/// (rows, p): the gradient of the log-density of each row, given earlier rows.
Matrix row_scores(const Chain& chain, const Vector& theta);

}  // namespace rootn::hmm
