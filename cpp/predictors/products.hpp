// Products with a block of rows of a matrix X, whose columns are separate arrays.
#pragma once

#include <span>

#include "base/types.hpp"

namespace rootn {

/// A block's weighted copy of 96 columns stays in the L2 cache, and three more columns in L1.
inline constexpr int kProductBlockRows = 256;

/// Rows [begin, begin + count) of some columns, where count <= kProductBlockRows.
struct ColumnBlock {
  std::span<const double* const> columns;
  Index begin;
  int count;
};

/// result = X b.
void multiply_block(const ColumnBlock& X, const double* b, double* result);

/// result[j * stride] += (X' w)[j].
void add_transposed_product(const ColumnBlock& X, const double* w, double* result,
                            Index stride = 1);

/// result += X' diag(w) Z, in column-major order. If X and Z are the same columns, only the lower
/// triangle is complete.
void add_weighted_product(const ColumnBlock& X, const double* w, const ColumnBlock& Z,
                          double* result, Index stride);

}  // namespace rootn
