#include "models/diffusion/direct/paths.hpp"

#include "base/parallel.hpp"

namespace rootn::sde {

Flags copy_paths(std::span<const PathView> paths, const Vector& max_growth,
                 Eigen::Ref<RowMatrix> columns) {
  // Threads that write to the same huge page would wait for each other's page faults.
  constexpr Index kRowsPerTask = 1 << 19;
  constexpr double kCostPerValue = 20;
  std::vector<Index> offsets{0}, task_begins;
  for (Index i = 0; i < std::ssize(paths); ++i) {
    if (!i || offsets[i] - offsets[task_begins.back()] >= kRowsPerTask) task_begins.push_back(i);
    offsets.push_back(offsets[i] + paths[i].rows);
  }
  task_begins.push_back(paths.size());

  const auto copy_state = [&](const PathView& path, Index state, double* x) {
    const double* source = path.data + state * path.state_stride;
    const Index n = path.rows;
    if (path.row_stride != 1) {
      for (Index t = 0; t < n; ++t) x[t] = source[t * path.row_stride];
      source = x;
    }
    if (!copy_column(source, x, n) || std::adjacent_find(x, x + n, std::not_equal_to()) == x + n)
      return false;
    const auto magnitudes = Eigen::ArrayXd::Map(x, n).abs();
    return max_growth[state] == kInfinity ||
           (magnitudes.tail(n - 1) - max_growth[state] * magnitudes.head(n - 1)).maxCoeff() < 0;
  };
  Flags is_regular = Flags::Constant(paths.size(), true);
  parallel_for(task_begins.size() - 1, kCostPerValue * columns.size(), [&](Index task) {
    for (Index i = task_begins[task]; i < task_begins[task + 1]; ++i)
      for (Index state = 0; state < columns.rows(); ++state)
        is_regular[i] &= copy_state(paths[i], state, columns.row(state).data() + offsets[i]);
  });
  return is_regular;
}

void Segments::select(Index i, Table& segment) const {
  segment.columns = table.columns, segment.rows = lengths[i];
  for (const double*& column : segment.columns) column += begins[i];
}

RowMatrix sum_segments(const Tape& tape, const RowMatrix& scalars, const Segments& segments,
                       const Vector& fractions) {
  RowMatrix sums(scalars.rows(), tape.scalar_outputs.size());
  const double row_count = std::min(segments.table.rows, scalars.rows() * fractions.size());
  parallel_for(scalars.rows(), row_count * tape.estimate_row_cost(), [&](Index i) {
    Table segment;
    segments.select(i, segment);
    const double length = segment.rows;
    Matrix sample;
    if (segment.rows > fractions.size()) {
      sample.resize(segment.rows = fractions.size(), segment.columns.size());
      for (Index k = 0; const double*& column : segment.columns) {
        for (Index row = 0; row < sample.rows(); ++row)
          sample(row, k) = column[Index(fractions[row] * length)];
        column = sample.col(k++).data();
      }
    }
    evaluate_tape(tape, scalars.row(i).data(), segment, sums.row(i).data());
    sums.row(i) *= length / segment.rows;
  });
  return sums;
}

}  // namespace rootn::sde
