// The exact log-likelihood of a linear Gaussian state-space model, and its search.
#pragma once

#include "contrast/contrast.hpp"
#include "models/state_space/kalman/system.hpp"
#include "optimize/multistart.hpp"

namespace rootn::kalman {

class KalmanContrast final : public Contrast {
 public:
  /// The program must outlive this contrast. `starts` has a row for each start of the search, with
  /// NaN for a parameter that has no guess.
  KalmanContrast(const Program& program, Observations data, RowMatrix starts)
      : program_(program), data_(std::move(data)), starts_(std::move(starts)) {}

  Index size() const override { return program_.get_parameter_count(); }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override;
  Vector guess_parameters() const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

  System evaluate_system(const Vector& theta, bool has_derivatives = false) const {
    return {program_, data_, theta, has_derivatives};
  }

 private:
  SearchResult search_subsamples(const FeasibleSet& feasible_set) const;
  SearchResult search_from_starts(const FeasibleSet& feasible_set) const;
  LocalSolver make_solver(const FeasibleSet& feasible_set) const;
  Vector generate_start(const FeasibleSet& feasible_set, int index) const;
  Vector solve_locations(const FeasibleSet& feasible_set, const Vector& theta) const;
  bool is_aliased(const Vector& theta) const;

  const Program& program_;
  Observations data_;
  RowMatrix starts_;
};

}  // namespace rootn::kalman
