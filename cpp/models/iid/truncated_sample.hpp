// The likelihood of a truncated sample, if the probability of a row's range needs an integral.
#pragma once

#include "contrast/delegating.hpp"
#include "models/iid/sample.hpp"

namespace rootn {

/// `ranges` has the rows of `values`, each censored to its range. Both must outlive this contrast.
class TruncatedSample final : public DelegatingContrast {
 public:
  TruncatedSample(const Sample& values, const Sample& ranges)
      : DelegatingContrast(values), values_(values), ranges_(ranges) {}

  double estimate_evaluation_cost() const override {
    return values_.estimate_evaluation_cost() + ranges_.estimate_evaluation_cost();
  }

  double compute_value(const Vector& theta) const override {
    return values_.compute_value(theta) - ranges_.compute_value(theta);
  }

  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    Vector range_gradient;
    Matrix range_hessian;
    const double value = values_.compute_hessian(theta, gradient, hessian) -
                         ranges_.compute_hessian(theta, range_gradient, range_hessian);
    gradient -= range_gradient, hessian -= range_hessian;
    return value;
  }

  Matrix compute_scores(const Vector& theta) const override {
    return values_.compute_scores(theta) - ranges_.compute_scores(theta);
  }

  Vector compute_terms(const Vector& theta) const {
    return values_.compute_terms(theta) - ranges_.compute_terms(theta);
  }

  bool is_degenerate(const Vector& theta) const override { return values_.is_degenerate(theta); }

 private:
  const Sample &values_, &ranges_;
};

}  // namespace rootn
