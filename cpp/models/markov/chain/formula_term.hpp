// A term written as formulas. States that share a distribution share its tapes.
#pragma once

#include <optional>

#include "formula/table.hpp"
#include "models/markov/chain/term.hpp"

namespace rootn::hmm {

/// A tape of totals over rows. Its columns are the term's, then a weight for each output.
struct Totals {
  Tape tape;
  // What each total is the derivative in: (-1, -1) for a value, (a, -1), or (a, b) with a >= b.
  std::vector<std::pair<int, int>> cells;
};

/// Formulas for a few outputs, in a few parameters of their own. Only `values` is always there.
struct Formulas {
  Tape values, lifted, derivatives;
  std::vector<JacobianNonzero> pattern;  // of `derivatives`
  Totals gradient, curvature;            // for Term::add_derivatives
  Totals objective, newton;  // EM's weighted log-likelihood: alone, and with its derivatives
  Tape update;               // a weighted estimate of each parameter, or NaN
  bool exact = false;        // whether `update` maximises the objective
  Tape keys;                 // what states are ordered by
  Tape widths;               // spreads, which go to 0 in a collapse
};

/// One use of some formulas: an emission, or a row of the transition matrix.
struct Part {
  std::shared_ptr<const Formulas> formulas;
  std::vector<int> inputs;  // indices in theta, followed by the constants
  int first_output;

  int outputs() const { return formulas->values.row_outputs.size(); }
};

class FormulaTerm final : public Term {
 public:
  /// The table's columns and the codes must outlive the term. A term whose rows are `stride`
  /// numbers apart in each column offers only its readers.
  FormulaTerm(std::vector<Part> parts, Index parameters, Vector constants, Table table,
              const double* codes, Index stride = 1);

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override;
  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override;

  /// Writes the values on the term's own rows, as (rows, outputs) by columns.
  void evaluate_rows(const Vector& theta, double* values) const;

  /// The scalar outputs of one of a part's tapes of totals. `widths` takes no weights.
  Vector totals(const Part& part, const Tape& tape, const Vector& theta,
                const Matrix& weights) const;

  /// Adds the totals to the derivatives that they are, and returns the value among them.
  double add(const Part& part, const Totals& sums, const Vector& theta, const Matrix& weights,
             Vector* gradient, Matrix* hessian) const;

  /// (outputs of the tape, parts): `totals` for each part. Short columns are filled with NaN.
  Matrix by_part(Tape Formulas::* tape, const Vector& theta, const Matrix& weights) const;

  /// The term on some rows of the data.
  std::shared_ptr<FormulaTerm> subset(const std::vector<Index>& chosen) const;

  /// The same formulas on other data, with the same columns, which must outlive the result.
  FormulaTerm replace_data(Table table) const {
    return {parts_, parameters_, constants_, std::move(table), nullptr};
  }

  Index get_column_count() const { return table_.columns.size(); }
  const std::vector<Part>& parts() const { return parts_; }
  double datum(int column, Index t) const { return table_.columns[column][row(t)]; }
  bool is_free(int input) const { return input < parameters_; }

 private:
  class TapeReader;

  /// Valid until this thread next asks.
  const double* inputs(const Part& part, const Vector& theta) const;

  std::vector<Part> parts_;
  Index parameters_;
  Vector constants_;
  Table table_;
  Index stride_;
  Matrix copied_;  // a subset owns its columns
};

}  // namespace rootn::hmm
