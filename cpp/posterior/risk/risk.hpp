// The posterior risk of an estimate z, and its local minimisation by a root of its gradient.
#pragma once

#include "posterior/risk/surface_integral.hpp"

namespace rootn::posterior {

/// Steps, gradients and errors are all in `unit`s: the posterior's standard deviations.
class Risk {
 public:
  /// The gradient in its two parts.
  struct Gradient {
    Integral volume, surface;

    Vector value() const { return volume.value + surface.value; }
    Vector size() const { return volume.size + surface.size; }
  };

  struct Minimum {
    Vector z;
    Gradient gradient;
    Vector residual_step;  // what the descent may have left to do
  };

  /// `shape` is roughly the posterior's around the minimum.
  Risk(const Density& density, const PosteriorIntegrator& rule,
       const SurfaceIntegral& surface_integral, ScaledLoss loss, Vector unit, const Gaussian& shape,
       double softening)
      : density_(density),
        rule_(rule),
        surface_integral_(surface_integral),
        loss_(std::move(loss)),
        unit_(std::move(unit)),
        shape_(shape),
        softening_(softening) {}

  Gradient compute_gradient(const Vector& z) const { return {volume(loss_, z), surface(loss_, z)}; }

  /// The inverse of the Hessian, made positive. It comes from differences over `step`, which must
  /// span many points of a sample.
  Matrix inverse_curvature(const Vector& z, double step = 0.1) const;

  /// How the gradient changes with the logarithm of each parameter's scale.
  Matrix scale_effect(const Vector& z) const;

  /// The error that the density's surrogate puts into the gradient.
  Vector surrogate_error(const Vector& z) const;

  /// Quasi-Newton steps, until they are below `precision` or the noise of the gradient.
  Minimum descend(Vector z, const Matrix& inverse_curvature, double precision) const;

 private:
  Matrix gradients(const ScaledLoss& loss, const Vector& z, const Matrix& points) const;
  Integral volume(const ScaledLoss& loss, const Vector& z) const;
  Integral surface(const ScaledLoss& loss, const Vector& z) const;

  const Density& density_;
  const PosteriorIntegrator& rule_;
  const SurfaceIntegral& surface_integral_;
  const ScaledLoss loss_;
  const Vector unit_;
  const Gaussian& shape_;
  const double
      softening_;  // the fraction of a typical |u| over which the point u = 0 is rounded off
};

}  // namespace rootn::posterior
