// Calibrates the likelihood ratio of a mean-reverting process by its local-to-unity limit.
//
// In units of the span and of the noise over it, a path is dy = (level - c y) dt + dW on [0, 1],
// with y(0) = 0. A hypothesis about the drift is locally a linear constraint on (level, c), and the
// root of its likelihood ratio is far from normal unless c is large. So its quantile is simulated
// at each point of the profile: Hansen's (1999) grid bootstrap, in the limit experiment.
#pragma once

#include <optional>

#include "formula/tape.hpp"
#include "intervals/profile.hpp"

namespace rootn {

/// The linear approximation to the drift of one state.
struct LinearDrift {
  /// Maps theta and one of the `rows` to the drift at the initial state and its slope in the state,
  /// then to the gradients of the two. Their averages over the rows are used.
  const Tape* tape;
  RowMatrix rows;  // the last column is the initial state minus the state
  double span;     // of one path
  double path_count;
};

/// As a contrast, it is H in the limit: quadratic in the level and the slope, and free of the data.
class UnitRootCalibration final : public Contrast {
 public:
  /// `drift` and `maximum` must outlive this object.
  UnitRootCalibration(const LinearDrift& drift, const Maximum& maximum, double term_count);

  /// Whether the slope is estimated, and the reversion is slow.
  bool is_needed() const { return is_needed_; }

  /// The share of the variance of psi that the level and the slope explain.
  double compute_variance_share(const ParameterFunction& function) const;

  /// z minus the quantile of the root that has the tail probability of z.
  RootCorrection create_correction(const ParameterFunction& function, double z) const;

  /// The parameters on which the level and the slope depend.
  const Flags& get_parameter_mask() const { return parameter_mask_; }

  /// Whether the level and the slope determine those parameters.
  bool is_identified() const { return parameter_mask_.count() == (known_offset_ ? 1 : 2); }

  Index size() const override { return maximum_.theta.size(); }
  double estimate_evaluation_cost() const override { return drift_.rows.size() * size(); }
  double compute_value(const Vector& theta) const override;

  /// The Hessian is that of Gauss-Newton.
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;

 private:
  Vector evaluate_drift(const Vector& theta) const;

  const LinearDrift& drift_;
  const Maximum& maximum_;
  double term_count_;
  Eigen::Vector2d estimate_, units_;  // of (level, slope); times `units_` they are dimensionless
  Eigen::Matrix2d precision_;         // of the estimate
  Vector covariances_[2];             // of the level and the slope with theta
  Flags parameter_mask_;
  std::optional<float> known_offset_;  // of the initial state from the mean, if that is known
  bool is_needed_ = false;
};

}  // namespace rootn
