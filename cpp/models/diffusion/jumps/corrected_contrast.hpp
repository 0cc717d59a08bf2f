// A contrast whose bias is removed by a change of parameters, as in indirect inference.
#pragma once

#include "base/linear_algebra.hpp"
#include "contrast/contrast.hpp"
#include "optimize/newton.hpp"

namespace rootn::sde {

/// H(offset + jacobian theta). That argument is where the biased H has its maximum, on average,
/// under the model at theta. It is linearised at `reference`.
class CorrectedContrast final : public Contrast {
 public:
  /// `biased` must outlive this contrast.
  CorrectedContrast(const Contrast& biased, Vector offset, Matrix jacobian, Vector reference)
      : biased_(biased),
        offset_(std::move(offset)),
        jacobian_(std::move(jacobian)),
        reference_(std::move(reference)) {}

  Index size() const override { return biased_.size(); }
  double estimate_evaluation_cost() const override { return biased_.estimate_evaluation_cost(); }
  bool has_exact_derivatives() const override { return biased_.has_exact_derivatives(); }
  Vector guess_parameters() const override { return reference_; }

  double compute_value(const Vector& theta) const override {
    return biased_.compute_value(map_parameters(theta));
  }

  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    const double value = biased_.compute_hessian(map_parameters(theta), gradient, hessian);
    gradient = multiply_transposed(jacobian_, gradient);
    hessian = transform_congruent(hessian, jacobian_);
    return value;
  }

  Matrix compute_scores(const Vector& theta) const override {
    return multiply(biased_.compute_scores(map_parameters(theta)), jacobian_);
  }

  /// The linearisation does not suit distant starts.
  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override {
    return maximize_newton(*this, feasible_set, feasible_set.clamp(reference_));
  }

 private:
  Vector map_parameters(const Vector& theta) const {
    return offset_ + multiply_vector(jacobian_, theta);
  }

  const Contrast& biased_;
  Vector offset_;
  Matrix jacobian_;
  Vector reference_;
};

}  // namespace rootn::sde
