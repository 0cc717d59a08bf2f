// The likelihood of a switching autoregression.
#pragma once

#include "models/markov/autoregression/state_expansion.hpp"
#include "models/markov/hmm/likelihood.hpp"

namespace rootn::hmm {

/// `regimes` is the model in which the lags are taken to share the present regime. It has the same
/// parameters, so it gives starts, the order of the regimes and the test for a collapse.
class Autoregression final : public ChainContrast {
 public:
  Autoregression(const Model& regimes, const ParameterIndexMatrix& coefficients)
      : ChainContrast(expand(regimes, coefficients)), regimes_(regimes), cells_(coefficients) {}

  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override;
  bool is_degenerate(const Vector& theta) const override { return regimes_.is_degenerate(theta); }
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override {
    return regimes_.canonicalize(theta, feasible_set);
  }

 private:
  Likelihood regimes_;
  ParameterIndexMatrix cells_;
};

}  // namespace rootn::hmm
