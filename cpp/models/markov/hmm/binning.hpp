// An approximation of a model whose densities are evaluated on a few hundred rows only.
#pragma once

#include "models/markov/hmm/model.hpp"

namespace rootn::hmm {

enum class Binning { ties_only, nearly_equal };

/// Groups equal or nearly equal observations into bins, and replaces each by the row nearest to its
/// bin's mean. Returns `model` itself unless that removes many rows of its table.
Model bin_observations(const Model& model, Binning binning);

}  // namespace rootn::hmm
