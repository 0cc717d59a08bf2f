// Numerical features of the rows, in which the rows of one state are close together.
#pragma once

#include "models/markov/large/model.hpp"

namespace rootn::hmm::large {

/// The centred columns, in units of their change from one row to the next. Categories become
/// vectors that are similar if their neighbours in the sequence are. A missing value gives 0.
RowTable compute_features(const Model& model);

/// The logarithms of the columns' magnitudes, for states that differ in their spread.
RowTable compute_magnitude_features(const Model& model);

/// A triangular moving average within each sequence, which reduces noise if states persist.
RowTable smooth_features(const RowTable& features, const std::vector<Index>& offsets, int radius);

}  // namespace rootn::hmm::large
