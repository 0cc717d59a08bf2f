// The Gaussian quasi-likelihood whose conditional mean and covariance solve differential equations.
#pragma once

#include "formula/table.hpp"
#include "models/diffusion/numerical/numerical_contrast.hpp"

namespace rootn::sde {

/// Some rows, and the equations for their moments at one level of accuracy.
///
/// The tapes take the parameters and `constants`. Their columns are the cumulants of the increment
/// so far, the elapsed fraction of the step, and `columns`. The rows are sorted by their substep
/// counts, since a block of rows shares one.
struct MomentRows {
  Tape rates;    // the derivative of each cumulant with respect to that fraction
  Tape density;  // the log-density, then the standardised errors
  Vector constants;
  Matrix columns;
  Eigen::VectorXi substep_counts;  // the minimum number of Runge-Kutta steps for each row
  Eigen::VectorXi term_indices;    // the term of H to which each row contributes
  Vector weights;                  // the factor of its log-density there

  double estimate_evaluation_cost() const;

  /// (rows, output_count): the first outputs of `density` at the end of each step.
  Matrix integrate(const Vector& theta, int output_count) const;
};

/// H is the weighted sum of the log-densities of all the groups of rows.
class MomentContrast final : public NumericalContrast {
 public:
  MomentContrast(const Contrast& delegate, Stencil stencil, std::vector<MomentRows> groups,
                 Index term_count);

  double estimate_evaluation_cost() const override { return evaluation_cost_; }
  double compute_value(const Vector& theta) const override;
  Vector compute_terms(const Vector& theta) const override;

 private:
  Matrix compute_term_differences(const RowMatrix& points) const override;

  std::vector<MomentRows> groups_;
  Index term_count_;
  double evaluation_cost_ = 0;
};

}  // namespace rootn::sde
