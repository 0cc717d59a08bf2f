// A contrast whose angles each range over one turn around a centre, rather than around 0.
#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "contrast/contrast.hpp"

namespace rootn::posterior {

/// It differs from `base` only in its canonical points.
class CircularContrast final : public Contrast {
 public:
  /// States or components that are ordered by an angle are ordered from `rotation` - pi on.
  CircularContrast(const Contrast& base, std::vector<Index> angles, Vector centres, double rotation)
      : base_(base),
        angles_(std::move(angles)),
        centres_(std::move(centres)),
        rotation_(rotation) {}

  Index size() const override { return base_.size(); }
  double estimate_evaluation_cost() const override { return base_.estimate_evaluation_cost(); }
  double compute_value(const Vector& theta) const override { return base_.compute_value(theta); }
  Vector compute_values(const RowMatrix& thetas) const override {
    return base_.compute_values(thetas);
  }
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    return base_.compute_hessian(theta, gradient, hessian);
  }
  Vector guess_parameters() const override { return recentre(base_.guess_parameters(), 0); }
  bool is_degenerate(const Vector& theta) const override { return base_.is_degenerate(theta); }

  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override {
    Vector rotated = theta;
    FeasibleSet unbounded = feasible_set;
    for (const Index j : angles_) {
      rotated[j] = wrap(theta[j] - rotation_);
      unbounded.lower[j] = -kInfinity, unbounded.upper[j] = kInfinity;
    }
    const Vector image = base_.canonicalize(rotated, unbounded);
    return image == rotated ? theta : recentre(image, rotation_);
  }

 private:
  static double wrap(double angle) { return std::remainder(angle, 2 * std::numbers::pi); }

  /// Adds `rotation` to each angle, and moves it to within pi of its centre.
  Vector recentre(Vector theta, double rotation) const {
    for (Index k = 0; k < centres_.size(); ++k)
      theta[angles_[k]] = centres_[k] + wrap(theta[angles_[k]] + rotation - centres_[k]);
    return theta;
  }

  const Contrast& base_;
  std::vector<Index> angles_;
  Vector centres_;
  double rotation_;
};

}  // namespace rootn::posterior
