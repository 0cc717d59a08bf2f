// The search for a large model's best maximum: clustered starts, then split-and-merge moves.
#pragma once

#include "contrast/optimum.hpp"
#include "models/markov/large/model.hpp"

namespace rootn::hmm::large {

/// The result has no Hessian. The search runs if `start` is empty, or leads to no maximum. Entries
/// of `start` can be NaN.
Optimum find_maximum(const Model& model, const Vector& start);

}  // namespace rootn::hmm::large
