// The sums over rows for `least_squares.hpp`, which defines the symbols.
#pragma once

#include "base/types.hpp"

namespace rootn::sde {

inline constexpr int kRegressionRowMultiple = 16;

/// The columns f, z and y, in that order and `stride` apart, with f and y over the root of w.
/// They are padded with finite values to a multiple of `kRegressionRowMultiple` rows.
struct RegressionRows {
  const double* data;
  Index stride, rows;
  int linear_count, exponent_count;
};

enum class RegressionSums {
  squares,  // of f, r z and r, each over the root of exp(g'z)
  scores,   // of each row's gradient in b, g and l
};

/// Adds the squares and products to the lower triangle of `gram`. `natural` has b, g and l.
void add_regression_sums(const RegressionRows& rows, RegressionSums kind, const double* natural,
                         double* gram);

}  // namespace rootn::sde
