// What kind of numbers a column holds, in one pass.
#pragma once

#include "base/types.hpp"

namespace rootn::hmm {

struct ColumnSummary {
  double minimum, maximum;  // of those that are not NaN
  Index missing;
  bool is_integer;
};

ColumnSummary summarize_column(const double* column, Index rows);

}  // namespace rootn::hmm
