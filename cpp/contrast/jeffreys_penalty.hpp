// H(theta) + log det I(theta) / 2, with the observed information I = -H''.
//
// In an exponential family with canonical parameters, its maximum is Firth's estimate.
#pragma once

#include "contrast/delegating.hpp"

namespace rootn {

class JeffreysPenaltyContrast final : public DelegatingContrast {
 public:
  /// `base` must outlive this contrast.
  explicit JeffreysPenaltyContrast(const Contrast& base) : DelegatingContrast(base), base_(base) {}

  double estimate_evaluation_cost() const override {
    return size() * base_.estimate_evaluation_cost();
  }
  bool has_exact_derivatives() const override { return false; }

  /// These are -infinity where I is not positive definite.
  double compute_value(const Vector& theta) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;

  /// The distance from theta to the maximum, in standard errors, to first order; or infinity.
  double estimate_distance_to_maximum(const Vector& theta) const;

 private:
  const Contrast& base_;
};

}  // namespace rootn
