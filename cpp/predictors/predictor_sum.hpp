// A sum over rows of a formula l in a few variables, each of which is linear in the parameters:
// v_a = X_a theta. The tapes differentiate l in the variables only, and the chain rule gives
//
//   H' = sum_a X_a' l_a,      H'' = sum_ab X_a' diag(l_ab) X_b.
//
// A parameter that l uses directly is a variable whose X is a column of ones.
#pragma once

#include <functional>
#include <mutex>

#include "contrast/row_sum.hpp"
#include "predictors/products.hpp"

namespace rootn {

struct LinearVariable {
  std::vector<Index> parameters;
  std::vector<Index>
      columns;  // of the table, followed by the outputs of `PredictorProgram::derive`
  bool has_constant_curvature;  // l_aa is the same in all rows, so X_a' X_a is computed once
};

/// It accompanies a `RowProgram` whose last `predictor_count` input columns are the first
/// variables. With weights w, the row outputs of its tapes are w l_a (`gradient`), those and the
/// lower triangle of w l_ab by rows (`hessian`), and sqrt(w) l_a (`scores`).
struct PredictorProgram {
  std::vector<LinearVariable> variables;
  int predictor_count;
  Tape derive;          // the table -> the columns that are functions of its own
  Index weight_column;  // indexed as the variables' columns
};

class PredictorSum final : public RowSum {
 public:
  /// `table` has no columns for the predictors.
  PredictorSum(const RowProgram& rows, const PredictorProgram& program,
               std::vector<double> constants, const Table& table);

  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Matrix compute_score_variance(const Vector& theta) const override;
  Vector compute_terms(const Vector& theta) const override;
  std::unique_ptr<Contrast> create_subsample() const override { return nullptr; }

  /// (rows, variables).
  Matrix compute_variables(const Vector& theta) const;

  /// As above, where `addends` (rows, outputs), unless empty, is added to the tape's row outputs.
  double compute_hessian(const Vector& theta, const Matrix& addends, Vector& gradient,
                         Matrix& hessian) const;
  Matrix compute_scores(const Vector& theta, const Matrix& addends) const;

 private:
  /// Receives the task, the first row, the row count, and the row outputs in the first rows.
  using BlockVisitor = std::function<void(Index, Index, int, Matrix&)>;

  double run_tape(const Tape& tape, const Vector& theta, double cost_per_row,
                  const BlockVisitor& visit) const;
  ColumnBlock get_block(Index a, Index begin, int count) const;
  void compute_variable(Index a, const Vector& theta, Index begin, int count, double* result) const;
  void add_gradient(Index begin, int count, const Matrix& outputs, double* sums) const;
  void add_product(Index a, Index b, Index begin, int count, const double* weights,
                   Matrix& sums) const;
  Vector scatter_gradient(const Matrix& sums) const;
  Matrix scatter_products(const Matrix& sums) const;
  const Matrix& get_mean_products() const;

  const PredictorProgram& predictors_;
  Matrix derived_;
  const double* weights_;
  // The variables' columns and parameters end to end: variable a has [offsets_[a], offsets_[a +
  // 1]).
  std::vector<const double*> columns_;
  std::vector<Index> parameters_, offsets_;
  Index task_count_;
  mutable std::mutex mean_products_mutex_;
  mutable Matrix mean_products_;
};

}  // namespace rootn
