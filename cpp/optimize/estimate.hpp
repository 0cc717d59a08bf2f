// The maximum-likelihood estimate with its covariance, for one data set or many.
#pragma once

#include <vector>

#include "contrast/batch.hpp"

namespace rootn {

/// `may_be_limit` can be false if theta is known to be a regular maximum, which saves a test.
Covariance compute_covariance(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& theta, const Matrix& hessian, bool with_sandwich,
                              bool may_be_limit = true);

/// `starts` has no rows, one row for all contrasts, or one row for each.
std::vector<Estimate> estimate_batch(const ContrastBatch& batch, const FeasibleSet& feasible_set,
                                     const RowMatrix& starts, bool with_sandwich);

}  // namespace rootn
