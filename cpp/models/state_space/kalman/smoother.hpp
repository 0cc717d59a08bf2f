// The distributions of the states and of the columns at each row.
#pragma once

#include "models/state_space/kalman/system.hpp"

namespace rootn::kalman {

/// Arrays with one row per row of the data. A diffuse variable has an infinite variance.
struct Moments {
  RowMatrix means, variances;
};

struct FilterResult {
  Moments states;        // given the rows up to each
  Moments predictions;   // of the columns, given the earlier rows
  RowMatrix residuals;   // standardised innovations; NaN if missing or diffuse
  Vector log_densities;  // each row's term of H
  RowMatrix final_covariance;
};

FilterResult run_filter(const System& system);

/// The states given all rows. Without `has_variances`, only the means are computed.
Moments run_smoother(const System& system, bool has_variances);

}  // namespace rootn::kalman
