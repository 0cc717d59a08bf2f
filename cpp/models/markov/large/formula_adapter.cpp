#include "models/markov/large/formula_adapter.hpp"

#include "base/parallel.hpp"

namespace rootn::hmm::large {
namespace {

class FormulaAdapter final : public EmTerm {
 public:
  FormulaAdapter(std::shared_ptr<const FormulaTerm> term, int observed_column_count)
      : term_(std::move(term)), observed_column_count_(observed_column_count) {
    outputs = term_->outputs, rows = term_->rows;
    codes = term_->codes, cost_per_row = term_->cost_per_row;
  }

  void evaluate(const Vector& theta, double floor, TermValues& values) const override {
    const bool is_lifted = floor > 0 && observed_column_count_;
    values.table = tabulate(*term_, theta, is_lifted ? Quantity::lifted : Quantity::values);
  }

  void accumulate(const TermValues& values, const Matrix& counts,
                  Statistics& statistics) const override {
    const Vector& theta = values.theta;
    const std::vector<Part>& parts = term_->parts();
    if (observed_column_count_) add_derivatives(theta, counts, statistics.gradient, nullptr);
    Vector totals(parts.size());
    Index max_input_count = 0;
    for (Index j = 0; j < totals.size(); ++j) {
      check_interrupt();
      const Part& part = parts[j];
      const double* const first = &counts(0, part.first_output);
      totals[j] = Vector::Map(first, counts.rows() * part.outputs()).sum();
      term_->add(part, part.formulas->curvature, theta, counts, &statistics.information, nullptr);
      const Vector estimates = term_->totals(part, part.formulas->update, theta, counts);
      for (Index a = 0; a < estimates.size(); ++a) {
        const int k = part.inputs[a];
        if (!term_->is_free(k)) continue;
        statistics.counts[k] += totals[j];
        if (std::isfinite(estimates[a])) statistics.add_estimate(k, estimates[a], totals[j]);
      }
      max_input_count = std::max(max_input_count, estimates.size());
    }
    if (!observed_column_count_) return;
    statistics.collapsed_state =
        find_collapsed_component(term_->by_part(&Formulas::widths, theta, {}), totals,
                                 double(max_input_count) / observed_column_count_ + kSpareRowCount);
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix*) const override {
    term_->add_derivatives(theta, weights, gradient, nullptr);
  }

  void declare_parameters(Domain&) const override {}

  std::shared_ptr<const EmTerm> select_rows(const std::vector<Index>& chosen_rows,
                                            std::shared_ptr<const RowTable>) const override {
    return adapt_formula_term(term_->subset(chosen_rows), observed_column_count_);
  }

 private:
  std::shared_ptr<const FormulaTerm> term_;
  int observed_column_count_;
};

}  // namespace

std::shared_ptr<EmTerm> adapt_formula_term(std::shared_ptr<const FormulaTerm> term,
                                           int observed_column_count) {
  return std::make_shared<FormulaAdapter>(std::move(term), observed_column_count);
}

}  // namespace rootn::hmm::large
