// Many paths as one table.
#pragma once

#include <span>
#include <vector>

#include "formula/table.hpp"

namespace rootn::sde {

/// A path in the caller's memory. The strides count doubles.
struct PathView {
  const double* data;
  Index rows, row_stride, state_stride;
};

/// Copies the paths end to end into `columns`, which has one row per state. Returns which paths are
/// regular: every state is finite, is not constant, and never grows by its `max_growth` in a step.
Flags copy_paths(std::span<const PathView> paths, const Vector& max_growth,
                 Eigen::Ref<RowMatrix> columns);

/// Data sets in one table: set i has the rows [begins[i], begins[i] + lengths[i]).
struct Segments {
  Table table;
  std::span<const Index> begins, lengths;

  Index size() const { return begins.size(); }

  /// Makes `segment` a view of data set i.
  void select(Index i, Table& segment) const;
};

/// Row i has the tape's sums over data set i, for row i of `scalars`. If a set has more rows than
/// there are `fractions`, the rows at these fractions of its length estimate the sums.
RowMatrix sum_segments(const Tape& tape, const RowMatrix& scalars, const Segments& segments,
                       const Vector& fractions);

}  // namespace rootn::sde
