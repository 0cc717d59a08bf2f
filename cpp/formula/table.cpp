#include "formula/table.hpp"

#include "base/parallel.hpp"

namespace rootn {

void evaluate_tape(const Tape& tape, const double* scalar_inputs, const Table& table,
                   double* scalar_outputs, double* row_outputs, Index stride) {
  const auto run = [&](Evaluator& evaluator, Index chunk) {
    run_chunk(evaluator, table, chunk, [&](Index begin, int count) {
      for (std::size_t k = 0; k < tape.row_outputs.size(); ++k)
        std::copy_n(evaluator.get_row_output(k), count, row_outputs + k * stride + begin);
    });
  };
  Evaluator total(tape, scalar_inputs);
  const Index chunk_count =
      tape.row_code.empty() && tape.row_outputs.empty() ? 0 : count_chunks(table.rows);
  if (chunk_count <= 1) {
    if (chunk_count) run(total, 0);
    total.run_epilogue(scalar_outputs);
    return;
  }
  Matrix sums = Matrix::Zero(tape.sums.size(), chunk_count);
  const double cost_per_row = tape.estimate_row_cost() + 10 * tape.row_outputs.size();
  parallel_for(chunk_count, table.rows * cost_per_row, [&](Index chunk) {
    Evaluator part(tape, scalar_inputs);
    run(part, chunk);
    part.add_sums(sums.col(chunk).data());
  });
  const Vector totals = sums.rowwise().sum();
  total.run_epilogue(scalar_outputs, totals.data());
}

}  // namespace rootn
