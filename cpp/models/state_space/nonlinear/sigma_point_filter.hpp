// A filter for several nonlinear states, which keeps their mean and covariance.
//
// The prediction moves a fixed design of points, for the state and for the noise, through a whole
// step, and only then takes their moments. A substep follows the drift for half its length, adds
// the noise, and follows the drift again (Strang's splitting). The update integrates the
// observation's density at points around the posterior mode, so it serves any density.
#pragma once

#include <array>
#include <cmath>

#include "models/state_space/nonlinear/filter.hpp"
#include "models/state_space/nonlinear/point_sets.hpp"

namespace rootn::filtering {

/// The scalars of each tape are theta and a row of `values`, then any that are named here.
struct SigmaPointProblem {
  /// With the three arguments of `split_step`'s callback, and with the states and standard normals
  /// as columns: the states after the drift and the noise.
  Tape step;
  Tape log_density;  // of the states as columns
  Tape derivatives;  // with the states as scalars: the log-density, its gradient and its Hessian
  Tape initial;      // the means, then the standard deviations

  Matrix unit_points;  // (points, m): the update's rule for the standard normal distribution
  Vector weights;      // (points)
  Matrix design;       // orthonormal columns: m for the state, then each substep's noises

  RowMatrix values;             // (n, any)
  Vector steps;                 // (n); in a sequence's first row, the length of the burn-in
  Eigen::VectorXi part_counts;  // (n): a long step has several parts, which each use the design
  Flags is_first, is_observed, is_conditioned;  // (n); see `GridProblem`

  Index get_state_count() const { return unit_points.cols(); }
  Index get_noise_count() const { return step.column_input_count - get_state_count(); }
  Index get_substep_count() const {
    return (design.cols() - get_state_count()) / get_noise_count();
  }
};

/// Calls advance(k, {elapsed time, duration of the drift, root of the noise's duration}) for each k
/// up to `substep_count`. Consecutive halves of the drift are one call, and the last has no noise.
template <class Advance>
void split_step(double start, double step, Index substep_count, Advance advance) {
  const double substep = step / substep_count;
  for (Index k = 0; substep_count && k <= substep_count; ++k) {
    const double begin = std::max(0.0, k - 0.5), end = std::min<double>(substep_count, k + 0.5);
    advance(k, std::array{start + begin * substep, (end - begin) * substep,
                          k < substep_count ? std::sqrt(substep) : 0});
  }
}

/// Means are (n, m), and matrices (n, m * m).
struct GaussianStates {
  RowMatrix predicted_means, predicted_covariances, filtered_means, filtered_covariances;
  RowMatrix cross_covariances;  // of the predicted state, by rows, with the previous filtered one
};

/// A quadratic in d = theta - center that is added to the log-likelihood, unless `center` is empty.
/// It stays bounded, since d is first divided by the root of 1 + d' metric d.
struct ScoreCorrection {
  Vector center, slopes;
  Matrix curvatures, metric;
  double offset = 0;
};

class SigmaPointFilter final : public Filter {
 public:
  SigmaPointFilter(std::shared_ptr<const SigmaPointProblem> problem, ScoreCorrection correction)
      : problem_(std::move(problem)), correction_(std::move(correction)) {}

  double estimate_evaluation_cost() const override;
  Vector compute_terms(const Vector& theta) const override;

 private:
  std::shared_ptr<const SigmaPointProblem> problem_;
  ScoreCorrection correction_;
};

/// Returns each row's log predictive density, which is NaN from the first row that fails.
Vector run_sigma_point_filter(const SigmaPointProblem& problem, const Vector& theta,
                              GaussianStates* states = nullptr);

}  // namespace rootn::filtering
