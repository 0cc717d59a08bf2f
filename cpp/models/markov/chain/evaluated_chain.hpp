// A chain at one value of the parameters.
#pragma once

#include <optional>

#include "models/markov/chain/chain.hpp"

namespace rootn::hmm {

/// The distribution of the first state of each sequence.
class Initial {
 public:
  Initial(const Chain& chain, const Vector& theta, int order);

  const double* distribution(Index sequence) const {
    return distributions_.col(row(sequence)).data();
  }
  const double* log_distribution(Index sequence) const { return logs_.col(row(sequence)).data(); }

  /// (N, p), from order 2.
  const Matrix& derivatives(Index sequence) const { return derivatives_[row(sequence)]; }

  /// Adds the derivatives of the sum of weights' distribution, with weights (N, rows of
  /// chain.start).
  void add_derivatives(const Matrix& weights, Vector& gradient, Matrix* hessian) const;

  Index row(Index sequence) const { return distributions_.cols() > 1 ? sequence : 0; }

 private:
  const Chain& chain_;
  const Vector& theta_;
  Matrix distributions_, logs_;
  RowMatrix term_derivatives_;
  std::vector<Matrix> deviations_, derivatives_;
};

struct EvaluatedChain {
  /// `order` is that of the derivatives that will be asked for.
  EvaluatedChain(const Chain& chain, Vector theta, int order = 0);
  EvaluatedChain(const EvaluatedChain&) = delete;

  /// Whether the transitions are constant, and most of them possible.
  bool is_dense() const {
    return P.size() && (chain.states <= 4 || 3 * std::ssize(chain.entries) > P.size());
  }

  const Chain& chain;
  const Vector theta;
  EvaluatedTerm emission, transition;
  std::optional<EvaluatedTerm> emission_derivatives, transition_derivatives;
  Initial initial;
  Matrix P, transposed;              // if they are constant
  bool has_rare_transition = false;  // too rare for doubles
  bool is_positive = false;          // P has no zero
};

}  // namespace rootn::hmm
