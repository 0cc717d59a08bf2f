// Limits the work of a solver on a contrast whose derivatives are expensive.
#pragma once

#include <algorithm>

#include "contrast/delegating.hpp"

namespace rootn {

/// Becomes undefined once its budget of Hessians is spent, which stops a solver.
class BudgetedContrast final : public DelegatingContrast {
 public:
  /// The budget is the larger of a count that suffices for a regular problem, and of what takes
  /// about a tenth of a second.
  static constexpr double kMinHessianCount = 25, kMaxCost = 5e8;

  explicit BudgetedContrast(const Contrast& contrast)
      : DelegatingContrast(contrast), contrast_(contrast) {
    const double hessian_cost = (size() + 1) * (size() + 2) / 2 * estimate_evaluation_cost();
    remaining_count_ = std::max(kMinHessianCount, kMaxCost / hessian_cost);
  }

  BudgetedContrast(const Contrast& contrast, int hessian_count)
      : DelegatingContrast(contrast), contrast_(contrast), remaining_count_(hessian_count) {}

  double estimate_evaluation_cost() const override { return contrast_.estimate_evaluation_cost(); }
  bool has_exact_derivatives() const override { return contrast_.has_exact_derivatives(); }
  double compute_value(const Vector& theta) const override {
    return remaining_count_ > 0 ? contrast_.compute_value(theta) : kNaN;
  }
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    if (remaining_count_-- > 0) return contrast_.compute_hessian(theta, gradient, hessian);
    gradient.setConstant(size(), kNaN), hessian.setConstant(size(), size(), kNaN);
    return kNaN;
  }

 private:
  const Contrast& contrast_;
  mutable double remaining_count_;  // Each instance serves one solver, on one thread.
};

}  // namespace rootn
