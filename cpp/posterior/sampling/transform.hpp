// A smooth, increasing map of one parameter's range onto the real line.
#pragma once

#include "posterior/target/gaussian.hpp"

namespace rootn::posterior {

/// x = y + s log(1 - exp(-(y - low) / s)) - s log(1 - exp(-(high - y) / s)),
///
/// where y is a function of the parameter, the base. Further than a few times the softness s from
/// both bounds, x is y, so a wide box distorts nothing.
///
/// Both that and a logarithm leave an exponential tail at a bound that has mass beside it. The
/// bases `gamma` and `half_normal` make both tails normal for the distributions they are named
/// after:
///
/// y = u - 1 / u,  1 / u^2 = log(1 + g^-p),  g = the distance from the bound, in spreads,
///
/// with p = 1 and p = 2.
class UnconstrainingTransform {
 public:
  enum class Base { plain, log, asinh, gamma, half_normal };

  /// `centre` and `spread` describe the posterior. `softness` is in units of the spread.
  UnconstrainingTransform(Base base, double lower, double upper, double centre, double spread,
                          double softness);

  /// x at theta. Adds log(d theta / dx) to `log_jacobian`, as `to_parameter` does.
  Column to_unconstrained(const Column& theta, Column& log_jacobian) const;
  Column to_parameter(const Column& x, Column& log_jacobian) const;

  double to_unconstrained(double theta) const;

 private:
  /// y at theta, and back. Both add log(d theta / dy).
  Column to_base(const Column& theta, Column& log_jacobian) const;
  Column from_base(const Column& y, Column& log_jacobian) const;

  double base_of(double theta) const;
  bool starts_at_bound() const { return base_ == Base::gamma || base_ == Base::half_normal; }
  double power() const { return base_ == Base::gamma ? 1 : 2; }

  Base base_;
  double side_;  // 1 if the lower bound is the nearer one, or else -1
  double origin_, spread_, low_, high_, softness_;
};

using Transforms = std::vector<UnconstrainingTransform>;

Matrix to_unconstrained(const Transforms& transforms, const Matrix& points, Column& log_jacobian);
Matrix to_parameters(const Transforms& transforms, const Matrix& x, Column& log_jacobian);

/// Changes one transform after another to make the weighted points as nearly normal as it can.
Transforms choose_transforms(Transforms transforms, const Vector& lower, const Vector& upper,
                             const Matrix& points, const Column& weights);

}  // namespace rootn::posterior
