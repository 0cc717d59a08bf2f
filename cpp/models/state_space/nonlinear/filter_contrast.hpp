// The two contrasts of a filter: one to approach the maximum, and one for inference near it.
#pragma once

#include "models/diffusion/numerical/numerical_contrast.hpp"
#include "models/state_space/nonlinear/filter.hpp"

namespace rootn::filtering {

/// It needs no preliminary estimate. The gradient is a forward difference, and the Hessian is minus
/// the outer product of the rows' scores, so both take p + 1 passes.
class PilotContrast final : public Contrast {
 public:
  /// A difference step is this fraction of the parameter, or of its start if that is larger.
  static constexpr double kRelativeStep = 1e-6;

  PilotContrast(std::shared_ptr<const Filter> filter, Vector start)
      : filter_(std::move(filter)), start_(std::move(start)) {}

  Index size() const override { return start_.size(); }
  double estimate_evaluation_cost() const override { return filter_->estimate_evaluation_cost(); }
  bool has_exact_derivatives() const override { return false; }
  Vector guess_parameters() const override { return start_; }
  double compute_value(const Vector& theta) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;

  const Filter& get_filter() const { return *filter_; }

  /// Runs BFGS from the start, with a discretisation that follows the iterates. The result has the
  /// Hessian at the last point.
  Optimum approach_maximum(const FeasibleSet& feasible_set, double pruning_threshold) const;

 private:
  mutable std::shared_ptr<const Filter> filter_;  // changes only in the copy that one search owns
  bool keeps_replacement_ = false;
  Vector start_;
};

class FilterContrast final : public sde::NumericalContrast {
 public:
  /// `pilot` must outlive this contrast. `term_rows` are the filter's rows that have observations.
  FilterContrast(const PilotContrast& pilot, sde::Stencil stencil, Eigen::VectorXi term_rows)
      : NumericalContrast(pilot, stencil),
        stencil_(std::move(stencil)),
        filter_(pilot.get_filter()),
        term_rows_(std::move(term_rows)) {}

  double estimate_evaluation_cost() const override { return filter_.estimate_evaluation_cost(); }
  double compute_value(const Vector& theta) const override { return compute_terms(theta).sum(); }
  Vector compute_terms(const Vector& theta) const override;

  /// The points of a difference stencil share the discretisation of the last, which is its centre.
  Vector compute_values(const RowMatrix& thetas) const override;

 private:
  Matrix compute_term_differences(const RowMatrix& points) const override;

  sde::Stencil stencil_;
  const Filter& filter_;
  Eigen::VectorXi term_rows_;
};

}  // namespace rootn::filtering
