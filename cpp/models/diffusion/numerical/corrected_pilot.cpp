// The approximation of a numerical contrast: Euler's contrast, corrected by a quadratic.
#include "base/linear_algebra.hpp"
#include "models/diffusion/numerical/numerical_contrast.hpp"

namespace rootn::sde {
namespace {

/// weight * pilot + value + gradient' u + u' hessian u / 2, where u is the shift from `center` in
/// the coordinates of a stencil.
struct CorrectedPilot final : DelegatingContrast {
  CorrectedPilot(const Contrast& pilot, const Stencil& stencil, const Vector& center)
      : DelegatingContrast(pilot), pilot(pilot), stencil(stencil), center(center) {}

  double estimate_evaluation_cost() const override { return pilot.estimate_evaluation_cost(); }

  double compute_value(const Vector& theta) const override {
    Vector slope;
    return weight * pilot.compute_value(theta) + compute_correction(theta, slope);
  }

  double compute_hessian(const Vector& theta, Vector& total_gradient,
                         Matrix& total_hessian) const override {
    Vector slope;
    const double total = weight * pilot.compute_hessian(theta, total_gradient, total_hessian) +
                         compute_correction(theta, slope);
    Matrix curvature = hessian;
    stencil.convert_derivatives(theta, slope, curvature);
    total_gradient = weight * total_gradient + slope;
    total_hessian = weight * total_hessian + curvature;
    return total;
  }

  double compute_correction(const Vector& theta, Vector& slope) const {
    Vector u = theta - center;
    for (Index j = 0; j < u.size(); ++j)
      if (stencil.is_logarithmic[j]) u[j] = std::log(theta[j] / center[j]);
    slope = multiply_vector(hessian, u) + gradient;
    return value + (u.dot(gradient) + u.dot(slope)) / 2;
  }

  const Contrast& pilot;
  const Stencil& stencil;
  const Vector center;
  double weight = 0, value = 0;
  Vector gradient;
  Matrix hessian;
};

}  // namespace

std::unique_ptr<Contrast> NumericalContrast::create_approximation(const Vector& theta) const {
  if (!pilot_.has_exact_derivatives()) return nullptr;
  Vector pilot_gradient;
  Matrix pilot_hessian;
  const double pilot_value = pilot_.compute_hessian(theta, pilot_gradient, pilot_hessian);
  const Vector units = stencil_.compute_slopes(theta).cwiseInverse();
  pilot_gradient.array() *= units.array(), pilot_hessian = scale_symmetric(pilot_hessian, units);
  for (Index j = 0; j < size(); ++j)
    pilot_hessian(j, j) += stencil_.is_logarithmic[j] * pilot_gradient[j];

  auto result = std::make_unique<CorrectedPilot>(pilot_, stencil_, theta);
  const double value = compute_differences(theta, result->gradient, &result->hessian);
  // The pilot has only a sample of the rows.
  const double weight = result->weight =
      transform_congruent(result->hessian, stencil_.steps).trace() /
      transform_congruent(pilot_hessian, stencil_.steps).trace();
  result->value = value - weight * pilot_value;
  result->gradient -= weight * pilot_gradient, result->hessian -= weight * pilot_hessian;
  if (!(weight > 0 && std::isfinite(result->value))) return nullptr;
  return result;
}

}  // namespace rootn::sde
