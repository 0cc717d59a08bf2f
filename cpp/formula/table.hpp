// Runs a tape over all the rows of a table, in parallel if there is enough work.
#pragma once

#include <algorithm>
#include <vector>

#include "formula/evaluator.hpp"

namespace rootn {

/// Rows are summed in chunks of this size, in order, so no result depends on the thread count.
inline constexpr Index kChunkSize = 16384;

inline Index count_chunks(Index rows) { return (rows + kChunkSize - 1) / kChunkSize; }

/// A non-owning view of columns of equal length.
struct Table {
  std::vector<const double*> columns;
  Index rows = 0;
};

/// Runs the evaluator on each block of one chunk, calling visit(first row, count) after each.
template <class Visit>
void run_chunk(Evaluator& evaluator, const Table& table, Index chunk, Visit visit) {
  const Index end = std::min(table.rows, (chunk + 1) * kChunkSize);
  for (Index begin = chunk * kChunkSize; begin < end; begin += evaluator.get_block_size()) {
    const int count = std::min<Index>(evaluator.get_block_size(), end - begin);
    evaluator.run_block(table.columns.data(), begin, count);
    visit(begin, count);
  }
}

/// Copies a column, and returns whether all its values are finite.
bool copy_column(const double* source, double* destination, Index rows);

/// Writes the tape's scalar outputs, and row output k at row_outputs + k * stride.
void evaluate_tape(const Tape& tape, const double* scalar_inputs, const Table& table,
                   double* scalar_outputs, double* row_outputs = nullptr, Index stride = 0);

}  // namespace rootn
