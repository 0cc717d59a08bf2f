// Observations in row-major order, as the matrix kernels read them.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn::hmm::large {

class RowTable {
 public:
  /// The kernels load whole packets, so this many values follow the last row.
  static constexpr Index kPadding = 8;

  /// A table of zeros.
  RowTable(Index row_count, Index column_count)
      : row_count_(row_count),
        column_count_(column_count),
        values_(row_count * column_count + kPadding) {}

  Index get_row_count() const { return row_count_; }
  Index get_column_count() const { return column_count_; }
  double* get_row(Index t) { return values_.data() + t * column_count_; }
  const double* get_row(Index t) const { return values_.data() + t * column_count_; }

  RowTable select_rows(const std::vector<Index>& rows) const {
    RowTable result(rows.size(), column_count_);
    for (Index t = 0; t < result.row_count_; ++t)
      std::copy_n(get_row(rows[t]), column_count_, result.get_row(t));
    return result;
  }

 private:
  Index row_count_, column_count_;
  std::vector<double> values_;
};

}  // namespace rootn::hmm::large
