// Nested adaptive quadrature of the posterior, for a few dimensions and any accuracy.
#pragma once

#include "posterior/integration/importance_sample.hpp"

namespace rootn::posterior {

/// It works in the transformed coordinates of the pilot's mixture, whose components say where on
/// each line the mass lies. Panels end at the kinks of the loss.
class Quadrature final : public PosteriorIntegrator {
 public:
  /// `finest` is the accuracy at which rounding sets in.
  Quadrature(const Density& density, const ImportanceSample& pilot, double accuracy, double finest)
      : density_(density), pilot_(pilot), accuracy_(std::max(accuracy, finest)), finest_(finest) {}

  Integral expect(const Integrand& f, const Vector& kink = {}) const override;
  Marginal marginal(Index j) const override;
  bool refine(double factor) override;

 private:
  Integral integrate(const Integrand& f, const Vector& kink, Index outermost, double accuracy,
                     Marginal* marginal) const;

  const Density& density_;
  const ImportanceSample& pilot_;
  double accuracy_, finest_;
};

}  // namespace rootn::posterior
