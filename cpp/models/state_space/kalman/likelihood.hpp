// The log-likelihood of a linear Gaussian system, and its exact derivatives.
#pragma once

#include <optional>

#include "models/state_space/kalman/system.hpp"

namespace rootn::kalman {

/// The operation count of one evaluation of the log-likelihood.
double estimate_filter_cost(const Program& program, const Observations& data);

/// The rows that a filter records at a time, for a pass in reverse or otherwise.
Index choose_block_size(const System& system, bool is_reversed);

struct FilteredRows {
  double log_likelihood;
  std::vector<double> mean, covariance;  // of the states at the last row
  bool is_diffuse;
};

FilteredRows filter_first_rows(const System& system, Index count);

double compute_log_likelihood(const System& system);

/// The same, with segments of the rows in the SIMD lanes. It is empty unless the system is small
/// and constant, and the filter forgets its start in a small fraction of the rows.
std::optional<double> compute_log_likelihood_in_segments(const System& system);

/// These need a system with derivatives, and return the log-likelihood.
double differentiate_log_likelihood(const System& system, Vector& gradient);
double differentiate_log_likelihood(const System& system, Vector& gradient, Matrix& hessian);

/// The gradient of the term of each row that has a value.
Matrix compute_row_scores(const System& system);

}  // namespace rootn::kalman
