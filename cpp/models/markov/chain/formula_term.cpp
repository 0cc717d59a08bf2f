#include "models/markov/chain/formula_term.hpp"

namespace rootn::hmm {

FormulaTerm::FormulaTerm(std::vector<Part> parts, Index parameters, Vector constants, Table table,
                         const double* row_codes, Index stride)
    : parts_(std::move(parts)),
      parameters_(parameters),
      constants_(std::move(constants)),
      table_(std::move(table)),
      stride_(stride) {
  rows = table_.rows, codes = row_codes;
  for (Part& part : parts_) {
    part.first_output = outputs;
    outputs += part.outputs();
    cost_per_row += 6 * part.outputs() + (codes ? 0 : part.formulas->values.estimate_row_cost());
    for (const auto [output, local] : part.formulas->pattern)
      if (is_free(part.inputs[local]))
        derivatives.push_back({part.first_output + output, part.inputs[local]});
  }
}

const double* FormulaTerm::inputs(const Part& part, const Vector& theta) const {
  thread_local std::vector<double> values;
  values.resize(part.inputs.size());
  std::ranges::transform(part.inputs, values.begin(), [&](int k) {
    return is_free(k) ? theta[k] : constants_[k - parameters_];
  });
  return values.data();
}

void FormulaTerm::evaluate_rows(const Vector& theta, double* values) const {
  for (const Part& part : parts_)
    evaluate_tape(part.formulas->values, inputs(part, theta), table_, nullptr,
                  values + part.first_output * rows, rows);
}

Vector FormulaTerm::totals(const Part& part, const Tape& tape, const Vector& theta,
                           const Matrix& weights) const {
  Table table{{}, rows};
  table.columns.reserve(tape.column_input_count);
  table.columns = table_.columns;
  for (int k = 0; std::ssize(table.columns) < tape.column_input_count; ++k)
    table.columns.push_back(weights.col(part.first_output + k).data());
  Vector result(tape.scalar_outputs.size());
  evaluate_tape(tape, inputs(part, theta), table, result.data());
  return result;
}

Matrix FormulaTerm::by_part(Tape Formulas::* tape, const Vector& theta,
                            const Matrix& weights) const {
  std::size_t max_count = 0;
  for (const Part& part : parts_)
    max_count = std::max(max_count, (*part.formulas.*tape).scalar_outputs.size());
  Matrix result = Matrix::Constant(max_count, parts_.size(), kNaN);
  for (Index k = 0; max_count && k < result.cols(); ++k) {
    const Vector part_totals = totals(parts_[k], *parts_[k].formulas.*tape, theta, weights);
    result.col(k).head(part_totals.size()) = part_totals;
  }
  return result;
}

double FormulaTerm::add(const Part& part, const Totals& sums, const Vector& theta,
                        const Matrix& weights, Vector* gradient, Matrix* hessian) const {
  if (sums.cells.empty()) return 0;
  const Vector part_totals = totals(part, sums.tape, theta, weights);
  double value = 0;
  for (Index k = 0; k < part_totals.size(); ++k) {
    const auto [a, b] = sums.cells[k];
    if (a < 0) {
      value = part_totals[k];
    } else if (const int i = part.inputs[a]; is_free(i)) {
      if (b < 0) {
        (*gradient)[i] += part_totals[k];
      } else if (const int j = part.inputs[b]; is_free(j)) {
        (*hessian)(i, j) += part_totals[k];
        if (a != b) (*hessian)(j, i) += part_totals[k];
      }
    }
  }
  return value;
}

void FormulaTerm::add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                                  Matrix* hessian) const {
  for (const Part& part : parts_)
    add(part, hessian ? part.formulas->curvature : part.formulas->gradient, theta, weights,
        &gradient, hessian);
}

std::shared_ptr<FormulaTerm> FormulaTerm::subset(const std::vector<Index>& chosen) const {
  Table table = table_;
  Matrix copied(chosen.size(), codes ? 1 : is_constant() ? 0 : table.columns.size());
  for (Index c = 0; c < copied.cols(); ++c) {
    const double* from = codes ? codes : table.columns[c];
    for (Index t = 0; t < copied.rows(); ++t) copied(t, c) = from[chosen[t]];
    if (!codes) table.columns[c] = copied.col(c).data(), table.rows = copied.rows();
  }
  auto term = std::make_shared<FormulaTerm>(parts_, parameters_, constants_, std::move(table),
                                            codes ? copied.data() : nullptr);
  term->copied_ = std::move(copied);
  return term;
}

}  // namespace rootn::hmm
