#include "models/state_space/kalman/system.hpp"

#include <algorithm>

#include "formula/table.hpp"

namespace rootn::kalman {

bool Program::has_entry(const std::vector<Term>& terms, int begin, int end) {
  return std::ranges::any_of(terms, [&](Term t) { return begin <= t.entry && t.entry < end; });
}

Feedback Program::find_feedback() const {
  Feedback result = Feedback::none;
  for (const Terms* terms : {&constant, &varying})
    for (const Term& term : terms->values) {
      if (term.entry >= layout.B) break;
      if (term.entry % (layout.m + 1)) return Feedback::general;
      result = Feedback::diagonal;
    }
  return result;
}

Observations::Observations(const Program& program, Matrix all_values, Vector all_steps,
                           Matrix all_inputs)
    : values(std::move(all_values)), steps(std::move(all_steps)), inputs(std::move(all_inputs)) {
  // Enough for calendar data, whose steps are a few days or a month.
  constexpr std::size_t kMaxDistinctSteps = 32;
  const Index n = get_row_count();
  is_repeated.resize(n + 1);
  step_indices.resize(program.has_varying_dynamics ? 0 : n);
  for (Index row = 0; row < n; ++row) {
    const double step = steps[row];
    const bool is_same_step = row && step == steps[row - 1];
    bool is_same_pattern = is_same_step;
    for (Index j = 0; j < values.cols() && is_same_pattern; ++j)
      is_same_pattern = std::isnan(values(row, j)) == std::isnan(values(row - 1, j));
    observed_row_count += is_observed(row);
    if (step == kInfinity) {
      ++sequence_count;
      continue;
    }
    max_step = std::max(max_step, step), span += step;
    repeated_row_count += is_repeated[row] = is_same_pattern && !program.has_varying_gains;
    if (step_indices.empty()) continue;
    const std::size_t index =
        is_same_step ? step_indices[row - 1]
                     : std::ranges::find(distinct_steps, step) - distinct_steps.begin();
    step_indices[row] = index;
    if (index == distinct_steps.size()) distinct_steps.push_back(step);
    if (index == kMaxDistinctSteps) step_indices.clear(), distinct_steps.clear();
  }
}

bool Observations::is_observed(Index row) const {
  for (Index j = 0; j < values.cols(); ++j)
    if (!std::isnan(values(row, j))) return true;
  return false;
}

System::System(const Program& program, const Observations& data, const Vector& theta,
               bool has_derivatives)
    : program(program), data(data) {
  const Tape& tape = has_derivatives ? program.derivative_tape : program.value_tape;
  Table table{{}, program.has_varying_entries ? data.get_row_count() : 0};
  for (Index k = 0; k < data.inputs.cols(); ++k) table.columns.push_back(data.inputs.col(k).data());
  constant_terms.resize(tape.scalar_outputs.size());
  varying_terms.resize(table.rows, tape.row_outputs.size());
  evaluate_tape(tape, theta.data(), table, constant_terms.data(), varying_terms.data(), table.rows);
}

}  // namespace rootn::kalman
