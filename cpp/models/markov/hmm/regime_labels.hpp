// Assigns rows to regimes, to obtain initial parameters.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn::hmm {

/// The mean of the rows up to `half_width` away, ignoring NaN. If all are NaN, the mean of all
/// rows.
Vector compute_moving_average(const Vector& x, Index half_width);

/// Attempt k at the regime of each row, from a moving average of the feature. Regime 0 has the
/// lowest values. NaN is a missing value.
std::vector<int> label_regimes(const Vector& feature, int regime_count, int k);

/// (N, N): how often each regime is followed by each.
Matrix count_transitions(const std::vector<int>& labels, int regime_count);

}  // namespace rootn::hmm
