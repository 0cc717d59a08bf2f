// The search for the maximum of a continuous-time chain's likelihood, whose steps have no M-step.
#pragma once

#include "models/markov/hmm/likelihood.hpp"

namespace rootn::hmm {

/// Runs Newton's method from the rows of `starts` in order, until `min_starts` have run and enough
/// of them agree. It chooses the entries that are NaN.
Optimum search_from_starts(const Contrast& contrast, const FeasibleSet& feasible_set,
                           const RowMatrix& starts, int min_starts);

/// Tests for collapse and orders the states as `Likelihood` does, which needs only the emissions to
/// be formulas.
class ContinuousLikelihood final : public ChainContrast {
 public:
  explicit ContinuousLikelihood(Model model)
      : ChainContrast(model.chain), emissions_(std::move(model)) {}

  bool is_degenerate(const Vector& theta) const override { return emissions_.is_degenerate(theta); }
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override {
    return emissions_.canonicalize(theta, feasible_set);
  }

 private:
  Likelihood emissions_;
};

}  // namespace rootn::hmm
