#include "intervals/intervals.hpp"

#include <algorithm>
#include <utility>

#include "contrast/approximable.hpp"
#include "intervals/options.hpp"
#include "intervals/wald.hpp"
#include "numerics/root.hpp"
#include "optimize/estimate.hpp"

namespace rootn {

IntervalSolver::IntervalSolver(const IntervalProblem& problem, const FeasibleSet& feasible_set,
                               std::optional<IntervalMethod> method)
    : problem_(problem),
      contrast_(*problem.contrast),
      original_set_(feasible_set),
      feasible_set_(feasible_set),
      maximum_(problem.maximum),
      ranges_(create_links(feasible_set, maximum_.theta)),
      limit_signs_(Vector::Zero(feasible_set.size())) {
  const Vector slack = feasible_set.compute_slack(maximum_.theta);
  for (Index j = 0; j < feasible_set.size(); ++j) {
    const double value = maximum_.theta[j];
    bool is_constrained = value == feasible_set.lower[j] || value == feasible_set.upper[j];
    for (Index i = 0; i < slack.size(); ++i)
      is_constrained |= feasible_set.A(i, j) && slack[i] <= 0;
    const double magnitude = feasible_set.is_scale[j] ? std::log(std::abs(value)) : 1;
    if (maximum_.at_bound[j] && !is_constrained)
      limit_signs_[j] = std::copysign(1, magnitude * value);
  }

  // A sandwich stands in for the inverse Hessian until a profile of H needs that.
  if (maximum_.sandwich.size()) maximum_.inverse_hessian = maximum_.sandwich;
  create_calibrations();
  uses_limit_contrast_ = estimate_interval_work() > kIntervalOptions.max_optional_work &&
                         !calibrations_.empty() &&
                         std::ranges::all_of(calibrations_, &UnitRootCalibration::is_identified);
  method_ = method ? *method : choose_method();
  uses_limit_contrast_ &= method_ == IntervalMethod::unit_root;
}

void IntervalSolver::create_calibrations() {
  calibrations_.clear();
  for (const LinearDrift& drift : problem_.drifts)
    if (UnitRootCalibration calibration(drift, maximum_, problem_.term_count);
        calibration.is_needed())
      calibrations_.push_back(std::move(calibration));
}

const UnitRootCalibration* IntervalSolver::find_calibration(
    const ParameterFunction& function) const {
  if (method_ != IntervalMethod::unit_root) return nullptr;
  const UnitRootCalibration* best = nullptr;
  double max_share = kUnitRootOptions.min_variance_share;
  for (const UnitRootCalibration& calibration : calibrations_)
    if (const double share = calibration.compute_variance_share(function); share > max_share)
      max_share = share, best = &calibration;
  return best;
}

/// Whether a profile of this function would cost too much.
bool IntervalSolver::needs_wald(const ParameterFunction& function) const {
  if (uses_limit_contrast_) {
    const UnitRootCalibration* calibration = find_calibration(function);
    return !calibration || !std::ranges::all_of(function.indices, [&](Index j) {
      return calibration->get_parameter_mask()[j];
    });
  }
  return method_ == IntervalMethod::transformed_wald &&
         (function.is_parameter() || estimate_interval_work() > kIntervalOptions.max_optional_work);
}

IntervalMethod IntervalSolver::choose_method() {
  const double p = feasible_set_.size(), work = p * estimate_interval_work();
  if (!maximum_.get_covariance().allFinite()) return IntervalMethod::transformed_wald;
  if (!calibrations_.empty() && (uses_limit_contrast_ || work <= kIntervalOptions.max_work))
    return IntervalMethod::unit_root;
  if (work > kIntervalOptions.max_work) return IntervalMethod::transformed_wald;
  const bool is_large = !problem_.term_count ||
                        p < kIntervalOptions.max_nuisance_shift * std::sqrt(problem_.term_count);
  if (is_large && is_nearly_quadratic(contrast_, feasible_set_, maximum_))
    return IntervalMethod::transformed_wald;
  if (work > kIntervalOptions.max_modified_work &&
      p < kIntervalOptions.max_unmodified_shift * std::sqrt(problem_.term_count))
    return IntervalMethod::profile;
  return is_modified_root_defined() ? IntervalMethod::modified_profile : IntervalMethod::profile;
}

double IntervalSolver::estimate_interval_work() const {
  const double p = feasible_set_.size(), cost = contrast_.estimate_evaluation_cost();
  const double evaluations_per_hessian = contrast_.has_exact_derivatives() ? 1 + p : 2 * p * p;
  const bool has_diverging_coefficient =
      (limit_signs_.array() != 0 && !feasible_set_.is_scale).any();
  return (has_diverging_coefficient ? kIntervalOptions.hessians_per_interval_at_limit
                                    : kIntervalOptions.hessians_per_interval) *
         (evaluations_per_hessian * (cost ? cost : kIntervalOptions.callback_cost) + p * p * p);
}

bool IntervalSolver::is_modified_root_defined() {
  const double entry_count = problem_.term_count * feasible_set_.size();
  if (!entry_count || entry_count > kIntervalOptions.max_score_entries) return false;
  prepare_profile();
  if (!modified_root_) modified_root_.emplace(contrast_, feasible_set_, maximum_);
  return modified_root_->is_defined();
}

void IntervalSolver::prepare_profile() {
  if (uses_limit_contrast_ || std::exchange(is_prepared_, true)) return;
  bound_infinite_limits();
  if (const auto* approximable = dynamic_cast<const Approximable*>(&contrast_))
    approximation_ = approximable->create_approximation(maximum_.theta);
  if (maximum_.sandwich.size()) {
    Vector gradient;
    Matrix hessian;
    (approximation_ ? *approximation_ : contrast_)
        .compute_hessian(maximum_.theta, gradient, hessian);
    FeasibleSet fixed_set = feasible_set_;
    for (Index j = 0; j < fixed_set.size(); ++j)
      if (limit_signs_[j]) fixed_set.lower[j] = fixed_set.upper[j] = maximum_.theta[j];
    maximum_.inverse_hessian =
        compute_covariance(contrast_, fixed_set, maximum_.theta, hessian, false).inverse_hessian;
    create_calibrations();
  }
}

/// H is too flat at a scale's limit for Newton's method to leave it. So the scale moves in as far
/// as H stays constant, and that value becomes its bound.
void IntervalSolver::bound_infinite_limits() {
  constexpr int kMaxStepCount = 100;
  Vector& theta = maximum_.theta;
  for (Index j = 0; j < theta.size(); ++j) {
    if (!limit_signs_[j] || !feasible_set_.is_scale[j]) continue;
    Vector trial = theta;
    for (int step = 0; step < kMaxStepCount; ++step) {
      trial[j] *= limit_signs_[j] * theta[j] > 0 ? 0.25 : 4;
      const double value = compute_feasible_value(contrast_, original_set_, trial);
      if (!(maximum_.value - value < kIntervalOptions.limit_tolerance)) break;
      theta[j] = trial[j];
    }
    (limit_signs_[j] > 0 ? feasible_set_.upper : feasible_set_.lower)[j] = theta[j];
  }
}

double IntervalSolver::find_side(const ParameterFunction& function, double z, int side) {
  const UnitRootCalibration* calibration = find_calibration(function);
  RootCorrection correction =
      calibration ? calibration->create_correction(function, z) : RootCorrection{};
  if (uses_limit_contrast_) {
    FeasibleSet drift_set = feasible_set_;
    for (Index j = 0; j < drift_set.size(); ++j)
      if (!calibration->get_parameter_mask()[j])
        drift_set.lower[j] = drift_set.upper[j] = maximum_.theta[j];
    return find_endpoint(*calibration, drift_set, maximum_, function, z, side, correction);
  }
  const bool is_interior =
      std::ranges::any_of(function.indices, [&](Index j) { return !maximum_.at_bound[j]; });
  if (!calibration && method_ >= IntervalMethod::modified_profile && is_interior &&
      is_modified_root_defined())
    correction = modified_root_->create_correction(function, side);
  // Verifying a limit at every point is slow, so the coefficients that it fixes stay there.
  FeasibleSet profile_set = feasible_set_;
  if (std::ranges::none_of(function.indices, [&](Index j) { return limit_signs_[j] != 0; }))
    for (Index j = 0; j < profile_set.size(); ++j)
      if (limit_signs_[j] && !profile_set.is_scale[j] && maximum_.get_covariance()(j, j) == 0)
        profile_set.lower[j] = profile_set.upper[j] = maximum_.theta[j];
  return find_endpoint(contrast_, profile_set, maximum_, function, z, side, correction,
                       approximation_.get());
}

/// The endpoint for a parameter on a bound, with the others held at their estimates.
double IntervalSolver::find_conditional_endpoint(Index index, double z, int side,
                                                 double limit) const {
  constexpr double kRootTolerance = 0.02;
  constexpr int kMaxEvaluationCount = 24;
  const double estimate = maximum_.theta[index];
  Vector theta = maximum_.theta;
  const auto evaluate = [&](double x) -> RootEvaluation {
    theta[index] = x;
    double value = compute_feasible_value(contrast_, original_set_, theta);
    if (limit_signs_[index] && !original_set_.is_scale[index]) {
      // Coefficients that diverge together may have to return together.
      Vector scaled = maximum_.theta;
      for (Index j = 0; j < scaled.size(); ++j)
        if (limit_signs_[j] && !original_set_.is_scale[j]) scaled[j] *= x / estimate;
      value = std::max(value, compute_feasible_value(contrast_, original_set_, scaled));
    }
    const double ratio = (maximum_.value - value) / (z * z / 2);
    // H decreases between linearly and quadratically. Near a limit the bracket is bisected.
    const double next =
        limit_signs_[index] ? kNaN : estimate + (x - estimate) / std::pow(ratio, 0.7);
    return {(ratio > 1) == (side > 0), next, std::abs(ratio - 1) < kRootTolerance};
  };
  const auto [lower, upper] = std::minmax(estimate, limit);
  const Root root = find_root(evaluate, lower, upper, kNaN,
                              {.max_iterations = kMaxEvaluationCount, .bisects_magnitude = true});
  return root.is_final ? root.x : side > 0 ? root.upper : root.lower;
}

std::pair<double, double> IntervalSolver::compute_parameter_interval(Index index, double z) {
  const Link& range = ranges_[index];
  const double estimate = problem_.maximum.theta[index];
  ParameterFunction function{{}, {index}, {}};
  if (feasible_set_.is_scale[index]) (estimate > 0 ? function.link.lower : function.link.upper) = 0;
  const bool is_wald = needs_wald(function);
  if (is_wald && !maximum_.at_bound[index])
    return compute_transformed_wald(range, estimate, maximum_.get_covariance()(index, index), z);
  if (limit_signs_[index] && !feasible_set_.is_scale[index]) {
    // Another coefficient's limit can remove this one from H, as an intercept does its slope.
    Vector theta = problem_.maximum.theta;
    theta[index] = 0;
    if (maximum_.value - compute_feasible_value(contrast_, original_set_, theta) <
        kIntervalOptions.limit_tolerance)
      return {range.lower, range.upper};
  }
  if (!is_wald) prepare_profile();

  const auto find = [&](int side, double limit) {
    if (estimate == limit || limit_signs_[index] == side) return limit;
    const double endpoint =
        is_wald ? find_conditional_endpoint(index, z, side, limit) : find_side(function, z, side);
    // On a linear scale, the search reaches a bound only up to rounding.
    const double tolerance =
        function.link.is_identity() ? 1e-14 * std::abs(endpoint - estimate) : 0;
    const bool is_inside = side * (limit - endpoint) > tolerance;
    return !is_inside ? limit : side * (endpoint - estimate) > 0 ? endpoint : estimate;
  };
  return {find(-1, range.lower), find(1, range.upper)};
}

std::pair<double, double> IntervalSolver::compute_function_interval(ParameterFunction function,
                                                                    double z) {
  function.unlink_outside_range(maximum_.theta);
  if (needs_wald(function)) return {kNaN, kNaN};
  prepare_profile();
  return {find_side(function, z, -1), find_side(function, z, 1)};
}

}  // namespace rootn
