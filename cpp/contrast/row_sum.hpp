// The contrast that is a sum of one formula over the rows of a table.
#pragma once

#include <memory>
#include <vector>

#include "contrast/batch.hpp"
#include "formula/table.hpp"

namespace rootn {

/// The compiled formula. `prepare` takes the constants and the columns. The other tapes take
/// the parameters, the constants and the prepared sums; then the columns and prepared columns.
struct RowProgram {
  Tape prepare;
  Tape value;     // H
  Tape gradient;  // H, H'
  Tape hessian;   // H, H', and the lower triangle of H'' by rows
  Tape terms;     // each row's term
  Tape scores;    // each row's gradient, over the square root of its weight
  Tape guess;     // an initial estimate, or NaN, for each parameter
  Tape signs;     // a number for each symmetry, to be made positive by it
  std::vector<std::vector<int>> symmetries;  // parameters that may change sign together
};

class RowSum : public Contrast {
 public:
  /// The program and the table's columns must outlive this contrast.
  RowSum(const RowProgram& program, std::vector<double> constants, Table table);

  Index size() const override { return program_.guess.scalar_outputs.size(); }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Matrix compute_score_variance(const Vector& theta) const override;
  Vector guess_parameters() const override;
  std::unique_ptr<Contrast> create_subsample() const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

  virtual Vector compute_terms(const Vector& theta) const;

 protected:
  const double* gather_inputs(const Vector& theta) const;

  const RowProgram& program_;
  std::vector<double> scalars_;  // the constants, then the prepared sums
  Table table_;                  // the given columns, then the prepared ones

 private:
  Vector compute_totals(const Tape& tape, const Vector& theta) const;
  Matrix compute_by_row(const Tape& tape, const Vector& theta) const;

  Vector prepared_;
  Matrix sample_;  // a subsample owns its columns
};

/// Data sets that are stored in one table: set i has the rows [begins[i], begins[i] + lengths[i]).
class RowSumBatch final : public ContrastBatch {
 public:
  RowSumBatch(const RowProgram& program, std::vector<double> constants, Table table,
              std::vector<Index> begins, std::vector<Index> lengths);

  Index size() const override { return begins_.size(); }
  double estimate_evaluation_cost() const override;
  std::shared_ptr<const Contrast> create_contrast(Index i) const override;

 private:
  const RowProgram& program_;
  std::vector<double> constants_;
  Table table_;
  std::vector<Index> begins_, lengths_;
};

}  // namespace rootn
