// The second-order model of H around a point, and its maximum in the feasible set.
#pragma once

#include <optional>

#include "contrast/feasible_set.hpp"

namespace rootn {

/// The constraints that a step keeps at equality.
struct ActiveSet {
  Flags bounds;  // (p)
  Flags rows;    // (m)

  bool is_empty() const { return !bounds.any() && !rows.any(); }

  /// (p, k): a basis of the directions that keep these constraints at equality.
  Matrix compute_null_space(const Matrix& A) const;
};

struct Step {
  Vector u;
  double predicted_increase;  // of H
  double min_pivot;           // in (0, 1]: small if the curvature is nearly singular
};

/// g'u - u'Bu/2, in dimensionless coordinates: u_j / sqrt(curvature_j) is the change in theta_j, or
/// in its logarithm if it is a scale.
class QuadraticModel {
 public:
  /// Centres the model at a new point. The coordinates also depend on the previous curvature.
  void update(const FeasibleSet& feasible_set, const Vector& theta, const Vector& gradient,
              const Matrix& hessian);

  /// Maximises the model minus damping |u|^2 / 2. None if that is not strictly concave.
  std::optional<Step> maximize(double damping) const;

  /// The parameters after step u. They equal each bound that the step reaches exactly.
  Vector apply_step(const Vector& u) const;

  /// The eigenvector of B in the active set's null space with the least eigenvalue, and that value.
  std::pair<Vector, double> find_weakest_direction() const;

  /// Columns: steps of one standard error in the null space, along each parameter, along each
  /// eigenvector, and directly away from `origin`.
  Matrix compute_probe_steps(const Vector& origin) const;

  /// The parameters that contribute to directions of negligible curvature.
  Flags find_flat_parameters() const;

  /// Whether the curvature is close to that of `previous_model`: in each parameter, and along the
  /// step `u` that was taken from it.
  bool has_same_curvature(const QuadraticModel& previous_model, const Vector& u) const;

  /// The standard error of each parameter if the others were known.
  Vector compute_conditional_errors() const;

  const ActiveSet& get_active_set() const { return active_set_; }

 private:
  void choose_active_set();

  const FeasibleSet* feasible_set_;
  Vector theta_, curvature_, unit_, g_, lower_, upper_, slack_;
  Matrix B_, A_;
  ActiveSet active_set_;
};

}  // namespace rootn
