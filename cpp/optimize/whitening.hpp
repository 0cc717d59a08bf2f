// Coordinates in which a nearly singular Hessian can be computed accurately.
//
// In `a + b*x` with x near 1e6, the sums that form the Hessian round away its weakest curvature.
// The gradient loses only half as many digits, so differences of gradients recover that curvature.
#pragma once

#include <vector>

#include "contrast/contrast.hpp"

namespace rootn {

/// H(origin + basis phi), where the basis makes the Hessian in phi nearly diagonal. Scales and
/// parameters with an active bound or a linear constraint keep their own coordinates.
class WhitenedContrast final : public Contrast {
 public:
  /// Null if `hessian` is well conditioned, or if a weak direction is flat or lies along a curved
  /// ridge. `base` and `feasible_set` must outlive the result.
  static std::unique_ptr<WhitenedContrast> create(const Contrast& base,
                                                  const FeasibleSet& feasible_set,
                                                  const Vector& theta, const Matrix& hessian);

  WhitenedContrast(const Contrast& base, const FeasibleSet& feasible_set, const Vector& theta);

  const FeasibleSet& get_feasible_set() const { return feasible_set_; }
  const Matrix& get_basis() const { return basis_; }

  /// The coordinates of the `theta` that it was created at.
  const Vector& get_center() const { return center_; }
  Vector convert_to_parameters(const Vector& phi) const;

  Index size() const override { return base_.size(); }
  double estimate_evaluation_cost() const override { return base_.estimate_evaluation_cost(); }
  double compute_value(const Vector& phi) const override;
  double compute_hessian(const Vector& phi, Vector& gradient, Matrix& hessian) const override;
  bool has_exact_derivatives() const override { return false; }
  Matrix compute_scores(const Vector& phi) const override;
  bool is_degenerate(const Vector& phi) const override;

 private:
  /// Column k of the Hessian, by a central difference of gradients.
  Vector differentiate_gradient(const Vector& phi, Index k) const;

  /// Scales basis vector k to one standard error, given its computed `eigenvalue`. Returns whether
  /// differences of gradients confirm that eigenvalue, to within its rounding error.
  bool normalize_weak_direction(Index k, double eigenvalue);

  const Contrast& base_;
  const FeasibleSet& base_feasible_set_;
  FeasibleSet feasible_set_;
  Vector origin_, center_;
  Matrix basis_;
  std::vector<Index> weak_indices_;
};

}  // namespace rootn
