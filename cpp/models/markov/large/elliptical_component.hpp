// One normal or Student t distribution at given parameters.
#pragma once

#include "models/markov/large/kernels.hpp"

namespace rootn::hmm::large {

/// A row with missing entries, given the others.
struct CompletedRow {
  Vector residual;  // with the conditional mean of each missing entry
  std::vector<Index> missing;
  Matrix conditional_scale;  // of the missing entries; one column for a diagonal scale matrix
  double squared_distance, log_determinant;  // of the observed entries
};

struct EllipticalComponent {
  /// `scales` is as in `EllipticalParameters`. `df` is infinite for a normal distribution.
  EllipticalComponent(Vector location, const Vector& scales, double df);

  bool is_full() const { return scale.cols() > 1; }

  /// The log-density at the location, for that many observed entries.
  double compute_log_normalizer(Index entry_count, double log_determinant) const;

  double compute_log_density(Index entry_count, double log_determinant,
                             double squared_distance) const;

  /// The part of the log-density's derivative in df that does not depend on the distance.
  double compute_df_score_offset(Index entry_count) const;

  void complete_row(const double* row, CompletedRow& result) const;

  Vector location;
  double df;
  Matrix scale, precision, whitening;  // (D, 1) if they are diagonal
  Vector spreads;                      // the diagonal of the Cholesky factor
  double log_determinant = 0;          // NaN unless the parameters are valid
};

}  // namespace rootn::hmm::large
