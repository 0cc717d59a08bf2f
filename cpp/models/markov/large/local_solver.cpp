#include "models/markov/large/local_solver.hpp"

#include <deque>
#include <utility>

#include "models/markov/large/random.hpp"

namespace rootn::hmm::large {
namespace {

struct LocalOptions {
  /// EM is the better method far from a maximum, and for as long as each increase is under this
  /// fraction of the one before.
  int min_em_iterations = 4, max_em_iterations = 40;
  double max_em_rate = 0.4;
  /// EM keeps every probability above 0, at this total cost in H, so that it can recover.
  double search_floor_cost = 0.05, final_min_count = 1e-9;

  /// The increase of H per iteration at which a search, and the final solve, have converged. Each
  /// has a share for every parameter; the final one is 0.0003 standard errors in each.
  double search_tolerance = 4e-3, search_tolerance_per_parameter = 1e-4;
  double final_tolerance = 1e-6, final_tolerance_per_parameter = 5e-8;
  int max_search_iterations = 400, max_final_iterations = 10000;
  /// The weight of each earlier increase falls by this factor in every iteration.
  double recent_increase_decay = 0.4;

  std::size_t memory = 16;
  double sufficient_increase = 1e-4, backtracking_factor = 0.3, max_step_scale = 1e3;
  int max_backtracks = 14;
  /// If no step increases H, a predicted increase under this is due to rounding.
  double rounding_tolerance = 1e-3;

  /// A probability near 0 that should grow is a saddle point in u. It is given up to that count.
  int release_period = 20;
  double max_released_count = 0.02, min_growth_rate = 0.01;
  /// Probabilities with fewer expected rows are set to 0, unless H decreases by over the tolerance.
  double zero_counts[3] = {1e-3, 1e-5, 1e-8}, zero_tolerance = 1e-4;

  /// Conjugate gradients stop at this reduction of the squared residual. For a random right-hand
  /// side, it is relative to the share of one direction.
  double residual_reduction = 3e-3;
  int max_conjugate_iterations = 20, max_verifications = 6;
  /// The length of a finite difference, in complete-data standard errors.
  double difference_step = 1e-4;
  /// An increase refutes a maximum if it exceeds this multiple of the tolerance.
  double refuting_ratio = 50;
};
constexpr LocalOptions kLocalOptions;

/// y += factor x.
void add_multiple(double factor, const Vector& x, Vector& y) { y += factor * x; }

Vector add_scaled(Vector y, double factor, const Vector& x) {
  add_multiple(factor, x, y);
  return y;
}

struct CurvaturePair {
  Vector step, gradient_decrease;
  double inverse_product;
};

}  // namespace

bool LocalSolver::evaluate(Vector z, Point& point) {
  ++evaluation_count_;
  point.z = coordinates_.clamp(std::move(z));
  point.theta = coordinates_.decode(point.z);
  point.value = evaluator_.compute_statistics(point.theta, point.statistics);
  if (!std::isfinite(point.value)) return false;
  coordinates_.transform_gradient(point);
  return std::isfinite(point.gradient.sum());
}

Status LocalSolver::run_em(const Stopping& stopping) {
  const LocalOptions& options = kLocalOptions;
  recent_increase_ = 0;
  for (int iteration = 1; iteration <= options.max_em_iterations; ++iteration) {
    if (point_.statistics.collapsed_state >= 0) return Status::degenerate;
    const Vector estimates = coordinates_.get_estimates(point_.statistics, point_.theta);
    // The M-step is only approximate for some models, so it can fail to increase H.
    if (!evaluate(coordinates_.encode(estimates, point_.statistics.counts, stopping.min_count),
                  trial_) ||
        trial_.value < point_.value) {
      recent_increase_ = 0;
      break;
    }
    const double previous_increase = std::exchange(recent_increase_, trial_.value - point_.value);
    std::swap(point_, trial_);
    if (recent_increase_ < stopping.tolerance) break;
    if (stopping.pruning.rejects(point_.value, recent_increase_) && iteration > 1)
      return Status::stalled;
    if (iteration >= options.min_em_iterations &&
        recent_increase_ > options.max_em_rate * previous_increase)
      break;
  }
  return Status::converged;
}

/// On success, `trial_` is the previous point.
bool LocalSolver::search_line(const Vector& direction, double min_increase) {
  const LocalOptions& options = kLocalOptions;
  const double slope = std::max(point_.gradient.dot(direction), 0.0);
  double length = coordinates_.limit_step(direction);
  for (int k = 0; k < options.max_backtracks; ++k, length *= options.backtracking_factor) {
    if (!evaluate(add_scaled(point_.z, length, direction), trial_)) continue;
    const double increase = trial_.value - point_.value;
    if (increase > std::max(min_increase, options.sufficient_increase * length * slope)) {
      std::swap(point_, trial_);
      return true;
    }
    if (std::abs(increase) < min_increase) break;
  }
  return false;
}

bool LocalSolver::release_probabilities(double min_increase) {
  const LocalOptions& options = kLocalOptions;
  Vector direction = Vector::Zero(point_.z.size());
  bool has_entry = false;
  for (const SimplexEntry& entry :
       coordinates_.find_rare_entries(point_, options.max_released_count)) {
    const double count = options.max_released_count * std::min(entry.growth_rate, 1.0);
    if (entry.growth_rate < options.min_growth_rate || count < 2 * entry.count) continue;
    const double u = point_.z[entry.index];
    direction[entry.index] = std::copysign(entry.unit * std::sqrt(count), u) - u;
    has_entry = true;
  }
  return has_entry && search_line(direction, min_increase);
}

Status LocalSolver::run_lbfgs(const Stopping& stopping) {
  const LocalOptions& options = kLocalOptions;
  std::deque<CurvaturePair> pairs;
  std::vector<double> coefficients(options.memory);
  double scale = 1;
  for (int iteration = 1; iteration <= stopping.max_iterations; ++iteration) {
    if (point_.statistics.collapsed_state >= 0) return Status::degenerate;
    if (iteration % options.release_period == 0) release_probabilities(options.final_tolerance);
    Vector direction = point_.gradient;
    coordinates_.remove_active(point_, direction);
    for (Index k = std::ssize(pairs) - 1; k >= 0; --k) {
      coefficients[k] = pairs[k].inverse_product * pairs[k].step.dot(direction);
      add_multiple(-coefficients[k], pairs[k].gradient_decrease, direction);
    }
    direction = coordinates_.precondition(point_, direction);
    direction *= scale;
    for (Index k = 0; const CurvaturePair& pair : pairs)
      add_multiple(coefficients[k++] - pair.inverse_product * pair.gradient_decrease.dot(direction),
                   pair.step, direction);
    coordinates_.remove_active(point_, direction);

    const double predicted_increase = point_.gradient.dot(direction) / 2;
    const double progress = std::max(predicted_increase, recent_increase_);
    if (stopping.pruning.rejects(point_.value, progress)) return Status::stalled;
    if (std::abs(predicted_increase) < stopping.tolerance &&
        (recent_increase_ < 2 * stopping.tolerance || predicted_increase < 1e-3 * progress)) {
      if (!release_probabilities(stopping.tolerance)) return Status::converged;
      recent_increase_ = point_.value - trial_.value;
      continue;
    }
    if (!(predicted_increase > 0) || !search_line(direction, 0)) {
      if (pairs.empty() && scale == 1)
        return predicted_increase < options.rounding_tolerance + stopping.tolerance
                   ? Status::converged
                   : Status::stalled;
      pairs.clear(), scale = 1;
      continue;
    }
    recent_increase_ +=
        (1 - options.recent_increase_decay) * (point_.value - trial_.value - recent_increase_);

    CurvaturePair pair{add_scaled(point_.z, -1, trial_.z),
                       add_scaled(trial_.gradient, -1, point_.gradient), 0};
    coordinates_.remove_active(point_, pair.gradient_decrease);
    const double product = pair.step.dot(pair.gradient_decrease);
    if (!(product > 0)) {  // H is convex along the step, so a longer one is better.
      scale = std::min(3 * scale, options.max_step_scale);
      continue;
    }
    pair.inverse_product = 1 / product;
    const Vector& change = pair.gradient_decrease;
    scale = std::min(product / change.dot(coordinates_.precondition(point_, change)),
                     options.max_step_scale);
    if (pairs.size() == options.memory) pairs.pop_front();
    pairs.push_back(std::move(pair));
  }
  return Status::stalled;
}

/// Solves -H'' x = `residual`. It moves to a higher point, and returns true, if it meets a
/// direction of positive curvature, or if x is a Newton step that increases H.
bool LocalSolver::improve_by_conjugate_gradients(Vector residual, bool is_gradient,
                                                 double min_increase) {
  const LocalOptions& options = kLocalOptions;
  Vector solution = Vector::Zero(residual.size());
  Vector direction = coordinates_.precondition(point_, residual);
  double product = residual.dot(direction), squared_length = product;
  const double min_product = options.residual_reduction * (is_gradient ? product : 1);
  for (int k = 0; k < options.max_conjugate_iterations && product > min_product; ++k) {
    const double length = std::sqrt(squared_length), step = options.difference_step / length;
    if (!evaluate(add_scaled(point_.z, step, direction), trial_)) break;
    Vector image = add_scaled(point_.gradient, -1, trial_.gradient);
    image *= 1 / step;
    coordinates_.remove_radial(point_, image);
    const double curvature = direction.dot(image);
    if (!(curvature > 0)) {
      direction *= std::copysign(1 / length, direction.dot(point_.gradient));
      if (search_line(direction, min_increase)) return true;
      break;
    }
    add_multiple(product / curvature, direction, solution);
    add_multiple(-product / curvature, image, residual);
    const Vector preconditioned = coordinates_.precondition(point_, residual);
    const double next_product = residual.dot(preconditioned), ratio = next_product / product;
    direction = add_scaled(preconditioned, ratio, direction);
    product = next_product, squared_length = product + ratio * ratio * squared_length;
  }
  return is_gradient && point_.gradient.dot(solution) / 2 > min_increase &&
         search_line(solution, min_increase);
}

Status LocalSolver::verify_maximum(const Stopping& stopping) {
  const double min_increase = kLocalOptions.refuting_ratio * stopping.tolerance;
  for (int round = 0; round < kLocalOptions.max_verifications; ++round) {
    // The gradient is orthogonal to the directions that separate two equal states.
    Random random(round);
    Vector noise = coordinates_.compute_gradient_scales(point_);
    for (double& entry : noise) entry *= random.draw_uniform() < 0.5 ? -1 : 1;
    coordinates_.remove_radial(point_, noise);
    if (!improve_by_conjugate_gradients(point_.gradient, true, min_increase) &&
        !improve_by_conjugate_gradients(std::move(noise), false, min_increase))
      break;
    recent_increase_ = point_.value - trial_.value;
    if (const Status status = run_lbfgs(stopping); status != Status::converged) return status;
  }
  return Status::converged;
}

Status LocalSolver::run(const Vector& start, const Stopping& stopping) {
  evaluation_count_ = 0;
  const Vector counts = Vector::Constant(start.size(), model_.chain->rows());
  if (!evaluate(coordinates_.encode(start, counts, stopping.min_count), point_))
    return Status::no_start;
  const Status status = run_em(stopping);
  return status == Status::converged ? run_lbfgs(stopping) : status;
}

LocalResult LocalSolver::create_result(Status status) const {
  const bool is_finite = status != Status::no_start;
  const int collapsed_state = is_finite ? point_.statistics.collapsed_state : -1;
  return {collapsed_state >= 0 ? Status::degenerate : status, point_.theta,
          is_finite ? point_.value : -kInfinity, collapsed_state, evaluation_count_};
}

LocalResult LocalSolver::approach_maximum(const Vector& start, const Pruning& pruning) {
  const LocalOptions& options = kLocalOptions;
  const Index p = start.size();
  const double tolerance = options.search_tolerance + options.search_tolerance_per_parameter * p;
  const Status status = run(
      start, {tolerance, pruning, options.search_floor_cost / p, options.max_search_iterations});
  return create_result(status == Status::converged ? Status::stalled : status);
}

LocalResult LocalSolver::refine_maximum(const Vector& start) {
  const LocalOptions& options = kLocalOptions;
  const double tolerance =
      options.final_tolerance + options.final_tolerance_per_parameter * start.size();
  const Stopping stopping{tolerance, {}, options.final_min_count, options.max_final_iterations};
  Status status = run(start, stopping);
  if (status == Status::converged) status = verify_maximum(stopping);
  LocalResult result = create_result(status);
  if (result.status != Status::converged) return result;
  for (const double max_count : options.zero_counts) {
    Vector z = point_.z;
    for (const SimplexEntry& entry : coordinates_.find_rare_entries(point_, max_count))
      z[entry.index] = 0;
    Vector theta = coordinates_.decode(z);
    const double value = evaluator_.compute_value(theta);
    if (!(value > point_.value - options.zero_tolerance - tolerance)) continue;
    result.theta = std::move(theta), result.value = value;
    break;
  }
  return result;
}

}  // namespace rootn::hmm::large
