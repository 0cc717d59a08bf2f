// A contrast that the user gives as functions. Their calls are all of its cost, so its search
// spends as few as possible.
#pragma once

#include "contrast/finite_difference.hpp"

namespace rootn {

/// Any of these may be empty, but `hessian` needs `gradient`, and `gradient` needs `validate`.
struct DerivativeFunctions {
  std::function<Vector(const Vector&)> gradient;
  std::function<Matrix(const Vector&)> hessian;
  /// Throws if the functions above disagree with H at theta. It also receives the Hessian there,
  /// if that is known.
  std::function<void(const Vector& theta, const Matrix& hessian)> validate;
};

class CallableContrast final : public FiniteDifferenceContrast {
 public:
  CallableContrast(TermFunction terms, DerivativeFunctions derivatives, Vector lower, Vector upper)
      : FiniteDifferenceContrast(std::move(terms), std::move(lower), std::move(upper)),
        derivatives_(std::move(derivatives)) {}

  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;

  /// BFGS, verified by Newton's method. Without a start, several must reach the same maximum.
  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const override;

 private:
  class Approximation;

  /// The Hessian, by central differences of the gradient, or by forward ones from `gradient`.
  Matrix differentiate_gradient(const Vector& theta, const Vector& gradient, bool is_central) const;

  DerivativeFunctions derivatives_;
};

}  // namespace rootn
