// A contrast that is given only by its values. Its derivatives are central differences, with steps
// that adapt to the parameters' units.
#pragma once

#include <functional>

#include "contrast/contrast.hpp"

namespace rootn {

class FiniteDifferenceContrast : public Contrast {
 public:
  using TermFunction = std::function<Vector(const Vector&)>;

  /// `terms` gives H as one number, or term by term. Derivatives call it only inside the bounds.
  FiniteDifferenceContrast(TermFunction terms, Vector lower, Vector upper)
      : compute_terms_(std::move(terms)), lower_(std::move(lower)), upper_(std::move(upper)) {}

  Index size() const override { return lower_.size(); }
  double estimate_evaluation_cost() const override {
    return 0;
  }  // The function may not suit threads.
  double compute_value(const Vector& theta) const override { return compute_terms_(theta).sum(); }
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  bool has_exact_derivatives() const override { return false; }
  Matrix compute_scores(const Vector& theta) const override;

 protected:
  /// Steps over which the second difference of H is measurable, and a centre near theta from which
  /// those steps stay within the bounds. The derivatives are estimates from the last trial steps.
  struct Stencil {
    Vector centre, steps, first_derivatives, second_derivatives;
    Flags is_last_trial;  // whether those are the final centre and steps
  };
  Stencil choose_stencil(const Vector& theta, double value) const;

  TermFunction compute_terms_;
  Vector lower_, upper_;
};

}  // namespace rootn
