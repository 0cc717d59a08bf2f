// The choice of rows for `Contrast::create_subsample`, where rows are independent terms of H.
#pragma once

#include <algorithm>
#include <vector>

#include "base/types.hpp"

namespace rootn {

struct SubsampleOptions {
  /// Below this size the fixed cost of an evaluation dominates, so fewer rows would save little.
  Index min_rows;
  /// A subsample must be smaller by this factor to be worth copying and a second optimisation.
  Index min_reduction;
  /// The subsample's optimum is then about 4 standard errors from that of the full data.
  Index max_reduction = 16;
  /// Enough for the subsample to have the same local maxima as the full data.
  Index min_rows_per_parameter = 50;
};

/// One row from each of equal strata, at a hashed offset so that no seasonal pattern is aliased.
/// Empty if the data are too short.
inline std::vector<Index> choose_subsample_rows(Index row_count, Index parameter_count,
                                                const SubsampleOptions& options) {
  const Index count = std::max({options.min_rows, row_count / options.max_reduction,
                                options.min_rows_per_parameter * parameter_count});
  if (options.min_reduction * count > row_count) return {};
  const Index stratum_size = row_count / count;
  std::vector<Index> rows(count);
  for (Index i = 0; i < count; ++i)
    rows[i] = i * row_count / count + (i * 2654435761 >> 12) % stratum_size;
  return rows;
}

}  // namespace rootn
