// The likelihood of independent observations, some of which may be censored.
#pragma once

#include <optional>

#include "models/iid/sample_program.hpp"
#include "optimize/multistart.hpp"

namespace rootn {

class Sample final : public Contrast {
 public:
  /// The program and the table's columns must outlive it. `starts` may hold NaN, or no rows.
  Sample(const SampleProgram& program, const Table& table, RowMatrix starts = {});

  /// Owns a copy of some of the table's rows, with new weights if they are given.
  static std::unique_ptr<Sample> gather(const SampleProgram& program, const Table& table,
                                        const std::vector<Index>& rows, const double* weights,
                                        RowMatrix starts = {});

  Index size() const override { return sum_->size(); }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Matrix compute_score_variance(const Vector& theta) const override;

  Vector compute_terms(const Vector& theta) const;  // each row's, without its weight

  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const override;
  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override;
  Vector guess_parameters() const override { return sum_->guess_parameters(); }
  std::unique_ptr<Contrast> create_subsample() const override;
  bool is_degenerate(const Vector& theta) const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

 private:
  double weight(Index row) const { return program_.weighted ? table_.columns.back()[row] : 1; }
  const double* ends(int side) const {
    return *(table_.columns.end() - program_.weighted - 2 + side);
  }

  const PredictorSum* get_predictor_sum() const {
    return program_.predictors ? static_cast<const PredictorSum*>(sum_.get()) : nullptr;
  }

  /// A column for each of `integrated_`: the log-probability, then the integrand's means.
  Matrix integrals(const Integrand& integrand, const Vector& theta) const;
  /// A column for each of `integrated_`: the log-probability, its gradient, and the lower triangle
  /// of its Hessian. They are times the row's weight.
  Matrix differentiate_integrals(const Vector& theta) const;
  Index count_variables() const;  // of the integrands, before the covariates
  Optimum maximize_from_guess(const FeasibleSet& feasible_set) const;
  SearchResult search_from_starts(const FeasibleSet& feasible_set) const;

  const SampleProgram& program_;
  Table table_;
  std::unique_ptr<RowSum> sum_;
  RowMatrix starts_;
  std::vector<Index> integrated_;  // censored rows, with nested intervals next to each other
  Matrix owned_;
};

}  // namespace rootn
