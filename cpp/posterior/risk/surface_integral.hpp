// What the jumps of a loss add to the gradient of the risk: integrals over their surfaces.
//
// For the 0-1 loss that is the density times the normal, summed over a sphere about z. The nodes
// move with z, so the sum is as smooth as the density, where counting points in a ball is not.
#pragma once

#include "posterior/integration/nested_quadrature.hpp"
#include "posterior/risk/loss.hpp"
#include "posterior/target/density.hpp"

namespace rootn::posterior {

class SurfaceIntegral {
 public:
  /// `shape` is roughly the posterior's around z. With an `accuracy` it uses quadrature in the
  /// angles, and with 0 it uses Sobol points.
  SurfaceIntegral(const Density& density, const ScaledLoss& loss, const Gaussian& shape,
                  double log_mass, double accuracy);

  Integral gradient(const ScaledLoss& loss, const Vector& z) const;

  /// Roughly the error that the density's surrogate puts into the gradient.
  Vector surrogate_error(const ScaledLoss& loss, const Vector& z) const;

  bool refine(double factor);

  Index size() const { return 2 * kReplicates * pairs_; }

  /// Quadrature can go no finer than this.
  double finest = 0;

 private:
  Terms terms(const ScaledLoss& loss, const Loss::Jump& jump, const Vector& z, const Matrix& unit,
              bool exact) const;
  Integral by_sampling(const std::function<Terms(const Matrix&)>& f, Index pairs) const;
  Integral by_quadrature(const std::function<Terms(const Matrix&)>& f) const;

  const Density& density_;
  Matrix direction_map_;  // takes unit vectors to directions that crowd where the mass is
  double log_scale_, accuracy_;
  Index pairs_;
};

}  // namespace rootn::posterior
