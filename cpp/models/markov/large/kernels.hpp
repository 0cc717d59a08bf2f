// The matrix products of Gaussian emissions, on a range of rows [begin, end).
#pragma once

#include "models/markov/large/row_table.hpp"

namespace rootn::hmm::large {

/// `size`, rounded up to the row stride that `add_outer_products` needs.
Index get_padded_size(Index size);

/// sums += A' B, for the first `size` columns of A. All three are row-major with that `stride`.
/// With `is_lower`, entries above the diagonal may be skipped.
void add_outer_products(const double* A, const double* B, Index row_count, Index size, Index stride,
                        bool is_lower, double* sums);

/// The function offset + factor |W (x - center)|^2.
struct QuadraticForm {
  Vector center;
  /// W': (D, 1) if W is diagonal, and otherwise (D, D) and upper triangular.
  Matrix whitening;
  double offset = 0, factor = 1;
};

/// Writes form k at row t to values(t, k).
void evaluate_forms(const RowTable& data, Index begin, Index end,
                    const std::vector<QuadraticForm>& forms, Matrix& values);

/// Replaces the log-densities in each group of columns of `components` by their posterior
/// probabilities, and writes the logarithm of the group's total to one column of `totals`.
void mix_components(Index begin, Index end, Matrix& components, Matrix& totals);

/// A row with a lower posterior probability is skipped. Most are, if the states are well separated.
inline constexpr double kMinRowWeight = 1e-9;

/// Weighted sums of the residuals r = x - center, with padded rows.
struct ResidualSums {
  ResidualSums(Index column_count, bool is_full);

  double weight = 0;
  Vector first;   // of r
  Matrix second;  // of r r' in the upper triangle, or of the squares in one column
};

/// `row_weights` starts at row `begin`.
void add_residuals(const RowTable& data, Index begin, Index end, const double* row_weights,
                   const Vector& center, ResidualSums& sums);

}  // namespace rootn::hmm::large
