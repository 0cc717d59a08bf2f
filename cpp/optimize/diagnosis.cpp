#include "optimize/diagnosis.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "optimize/newton.hpp"
#include "optimize/newton_options.hpp"
#include "optimize/quadratic_model.hpp"

namespace rootn {
namespace {

/// Steps and distances are in the logarithm of the magnitude of the profiled parameter.
struct DiagnosisOptions {
  /// Steps double while they succeed. A short first one lets the others follow a curved ridge.
  double first_step = 0.1;
  /// Enough to cross the range of floating-point numbers, with a few shortened steps.
  int max_steps = 16;
  /// A step on which the other parameters do not converge is retried at a quarter of its length.
  int max_retries = 2;
  /// A smaller decrease of H over a distance of 1 or more counts as none. It shrinks with the
  /// square of a shorter distance, as a decrease from a maximum would.
  double level_tolerance = 1e-4;
  /// H must not decrease over this distance, a factor of 20, toward a limit.
  double min_limit_distance = 3;
  /// H is unbounded if it still increases by this much per unit distance, this far away.
  double min_unbounded_rate = 0.1, min_unbounded_distance = 20;
  /// Another parameter that changes by this fraction along a profile shares its diagnosis.
  double min_relative_change = 0.05;
  /// Bounds the work on parameters whose profiles confirm nothing.
  int max_unconfirmed_parameters = 3;
  /// Bounds how often the search continues from a higher point.
  int max_restarts = 3;
};
constexpr DiagnosisOptions kDiagnosisOptions;

/// The profile on one side of a point, as far as it does not decrease.
struct ProfileTrace {
  Optimum last, highest;
  double distance = 0;
  bool has_increased = false, has_decreased = false, is_unbounded = false;
  bool is_level = false;    // H did not increase over the last step
  bool is_separate = true;  // the other parameters did not have to move

  bool has_limit() const {
    return !has_decreased && is_level && distance >= kDiagnosisOptions.min_limit_distance;
  }
};

/// Continues the motion from `previous` to `last`, `ratio` times as far. A parameter that grew or
/// shrank without changing sign continues geometrically if `is_geometric`.
Vector extrapolate(const Vector& previous, Vector last, double ratio, bool is_geometric) {
  for (Index i = 0; i < last.size(); ++i)
    last[i] = is_geometric && last[i] * previous[i] > 0
                  ? last[i] * std::pow(last[i] / previous[i], ratio)
                  : last[i] + ratio * (last[i] - previous[i]);
  return last;
}

class ProfileTracer {
 public:
  ProfileTracer(const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& theta,
                Index j)
      : contrast_(contrast),
        feasible_set_(feasible_set),
        j_(j),
        center_{.theta = theta, .value = compute_feasible_value(contrast, feasible_set, theta)} {}

  /// Moves the parameter away from 0 for `direction` 1, and toward 0 for -1. It stops at a limit,
  /// unless `seeks_decrease`.
  ProfileTrace trace(int direction, bool seeks_decrease = false) const {
    ProfileTrace result{.last = center_, .highest = center_};
    Vector previous = center_.theta;
    double step = kDiagnosisOptions.first_step, previous_step = step;
    for (int count = 0, retry_count = 0; count < kDiagnosisOptions.max_steps; ++count) {
      const double distance = result.distance + step;
      const double value = compute_parameter(direction * distance);
      if (!(value > feasible_set_.lower[j_] && value < feasible_set_.upper[j_])) break;
      const double tolerance =
          kDiagnosisOptions.level_tolerance * std::min(1.0, distance * distance) +
          kNewtonOptions.relative_noise * std::abs(center_.value);
      const double min_value = result.highest.value -
                               (result.has_increased ? kNewtonOptions.plateau_increase : tolerance);

      // Any point bounds the profile from below, so on a plateau one evaluation is enough.
      Optimum point = evaluate_at(result.last.theta, value);
      if (!(std::abs(point.value - result.last.value) < tolerance)) {
        for (const bool is_geometric : {true, false}) {
          const Vector theta =
              extrapolate(previous, result.last.theta, step / previous_step, is_geometric);
          if (Optimum guess = evaluate_at(theta, value); guess.value > point.value)
            point = std::move(guess);
        }
        point = maximize_profile(contrast_, feasible_set_, point.theta, j_);
        if (point.status == Status::degenerate) break;
        result.is_separate = false;
      }
      if (!(point.value >= min_value)) {
        const bool has_failed = point.status == Status::stalled || !std::isfinite(point.value);
        if (has_failed && retry_count++ < kDiagnosisOptions.max_retries) {
          step /= 4;
          continue;
        }
        result.has_decreased = true;
        break;
      }

      const double increase = point.value - result.last.value;
      result.is_level = increase < kNewtonOptions.plateau_increase;
      result.has_increased |= point.value > center_.value + kNewtonOptions.plateau_increase;
      result.is_unbounded = increase > kDiagnosisOptions.min_unbounded_rate * step &&
                            (point.status == Status::unbounded ||
                             distance > kDiagnosisOptions.min_unbounded_distance);
      if (point.value > result.highest.value) result.highest = point;
      previous = std::exchange(result.last, std::move(point)).theta;
      result.distance = distance, previous_step = step, step *= 2;
      if (result.is_unbounded || (result.has_limit() && !seeks_decrease)) break;
    }
    return result;
  }

  /// The parameter's limit in `direction`, or NaN unless it is open and H increases toward it.
  double confirm_limit(int direction, const ProfileTrace& toward) const {
    const double limit = compute_parameter(direction * kInfinity);
    const bool is_open = limit >= feasible_set_.lower[j_] && limit <= feasible_set_.upper[j_] &&
                         (direction > 0 || feasible_set_.is_scale[j_]);
    if (!is_open || !toward.has_limit()) return kNaN;
    if (toward.has_increased) return limit;
    const ProfileTrace away = trace(-direction, true);
    return away.has_decreased && !away.has_increased ? limit : kNaN;
  }

 private:
  /// From 0, which has no magnitude, the two directions are the two signs.
  double compute_parameter(double offset) const {
    const double center = center_.theta[j_];
    return center ? center * std::exp(offset) : std::sinh(offset);
  }

  Optimum evaluate_at(const Vector& theta, double parameter) const {
    Optimum point{.status = Status::converged, .theta = feasible_set_.clamp(theta)};
    point.theta[j_] = parameter;
    point.value = compute_feasible_value(contrast_, feasible_set_, point.theta);
    return point;
  }

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const Index j_;
  const Optimum center_;
};

/// What the profile of one parameter shows.
struct Diagnosis {
  Status status;
  ProfileTrace trace;  // the side that shows it; if `stalled`, the higher side
};

Diagnosis diagnose_parameter(const Contrast& contrast, const FeasibleSet& feasible_set,
                             const Optimum& failure, Index j) {
  const ProfileTracer tracer(contrast, feasible_set, failure.theta, j);
  const ProfileTrace outward = tracer.trace(1), inward = tracer.trace(-1);
  for (const auto& [direction, trace] : {std::pair(1, &outward), std::pair(-1, &inward)}) {
    if (trace->is_unbounded) return {Status::unbounded, *trace};
    // On a flat ridge of several parameters, a decrease far away may be due to a bound on another.
    const bool is_ridge =
        failure.status == Status::singular && !trace->is_separate && !trace->has_increased;
    if (!is_ridge && !std::isnan(tracer.confirm_limit(direction, *trace)))
      return {Status::at_infinity, *trace};
  }
  if (outward.has_increased || inward.has_increased)
    return {Status::stalled, outward.highest.value > inward.highest.value ? outward : inward};
  const ProfileTrace& longer = outward.distance > inward.distance ? outward : inward;
  // Multiples of a parameter that is nearly 0 are level too, so they alone show nothing new.
  if (longer.distance >= kDiagnosisOptions.first_step &&
      (failure.status != Status::stalled || !longer.is_separate))
    return {Status::singular, longer};
  // H increased until the range or the precision ended, and is not level there.
  return {failure.status == Status::unbounded ? Status::unbounded : Status::stalled, longer};
}

/// The parameters of the failure, by decreasing share in the direction of least curvature.
std::vector<Index> rank_failed_parameters(const Contrast& contrast, const FeasibleSet& feasible_set,
                                          const Optimum& failure) {
  std::vector<Index> indices;
  for (Index j = 0; j < feasible_set.size(); ++j)
    if (!feasible_set.is_fixed(j) &&
        (!failure.failed_parameter_mask.size() || failure.failed_parameter_mask[j]))
      indices.push_back(j);
  Vector gradient;
  Matrix hessian;
  if (!std::isfinite(contrast.compute_hessian(failure.theta, gradient, hessian))) return indices;
  QuadraticModel model;
  model.update(feasible_set, failure.theta, gradient, hessian);
  if (const Vector direction = model.find_weakest_direction().first; direction.allFinite())
    std::ranges::stable_sort(indices, {}, [&](Index j) { return -std::abs(direction[j]); });
  return indices;
}

/// Replaces the status and the mask of `failure` by what the profiles show, and moves it to the
/// highest point found. The status of the first parameter that shows anything is reported.
Optimum diagnose_parameters(const Contrast& contrast, const FeasibleSet& feasible_set,
                            const Optimum& failure) {
  Optimum result = failure;
  result.status = Status::stalled;
  Flags& is_confirmed = result.failed_parameter_mask.setZero(feasible_set.size());
  const std::vector<Index> indices = rank_failed_parameters(contrast, feasible_set, failure);
  for (int unconfirmed_count = 0; const Index j : indices) {
    if (is_confirmed[j]) continue;
    const auto [status, trace] = diagnose_parameter(contrast, feasible_set, failure, j);
    if (trace.has_increased && trace.highest.value > result.value) {
      result.theta = trace.highest.theta, result.value = trace.highest.value;
      if (status != Status::at_infinity) result.status = Status::stalled, is_confirmed.setZero();
      if (status == Status::stalled) break;
    }
    // A parameter that has no effect in the limit of another is a consequence of that limit.
    if (status == Status::at_infinity && result.status == Status::singular)
      result.status = Status::stalled, is_confirmed.setZero();
    if (status == Status::stalled || (is_confirmed.any() && status != result.status)) {
      if (++unconfirmed_count == kDiagnosisOptions.max_unconfirmed_parameters) break;
      continue;
    }
    result.status = status, is_confirmed[j] = true;
    if (status == Status::unbounded) {
      if (!trace.is_unbounded) is_confirmed = failure.failed_parameter_mask;
      break;
    }
    for (const Index i : indices) {
      const double ratio = trace.last.theta[i] / failure.theta[i];
      is_confirmed[i] |= status == Status::singular
                             ? std::abs(ratio - 1) > kDiagnosisOptions.min_relative_change
                             : ratio > 2 || (feasible_set.is_scale[i] && ratio < 0.5);
    }
  }
  return result;
}

}  // namespace

Optimum verify_failure(const Contrast& contrast, const FeasibleSet& feasible_set, Optimum failure) {
  for (int restart_count = 0;; ++restart_count) {
    if (failure.is_converged() || failure.status == Status::degenerate ||
        !std::isfinite(failure.value))
      return failure;
    Optimum result = diagnose_parameters(contrast, feasible_set, failure);
    if (result.status != Status::stalled || !(result.value > failure.value) ||
        restart_count == kDiagnosisOptions.max_restarts) {
      if (Vector gradient; result.value != failure.value)
        contrast.compute_hessian(result.theta, gradient, result.hessian);
      return result;
    }
    failure = maximize_newton(contrast, feasible_set, result.theta);
    if (!std::isfinite(failure.value)) return result;
    failure.start_count = result.start_count;
  }
}

}  // namespace rootn
