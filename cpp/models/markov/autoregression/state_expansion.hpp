// A chain of regimes, expanded to one that remembers the last p of them.
#pragma once

#include "models/markov/autoregression/innovations.hpp"
#include "models/markov/hmm/model.hpp"

namespace rootn::hmm {

/// (rows, 1 + p): y, which is NaN where a row is not modelled, and its lags.
Matrix lagged_values(const Model& regimes, int order);

/// `regimes` has the N-state chain, with y and its lags as the first columns of its emission.
std::shared_ptr<const Chain> expand(const Model& regimes, const ParameterIndexMatrix& coefficients);

}  // namespace rootn::hmm
