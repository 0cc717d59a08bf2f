// The root of a monotone function of one variable, by a safeguarded iteration.
//
// The caller proposes each next point, by Newton's method, the secant method or not at all. The
// solver keeps a bracket around the root, and bisects it whenever a proposal falls outside.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/types.hpp"

namespace rootn {

struct RootOptions {
  /// The iteration stops when the bracket is no wider than this, or cannot be divided.
  double tolerance = 0;
  /// Bisection alone gains 18 digits in 60 iterations.
  int max_iterations = 60;
  /// The first step into an infinite bracket. Each further one is 4 times as long.
  double initial_step = 1;
  /// Bisects the logarithm if the ends differ in magnitude, for a root of unknown scale.
  bool bisects_magnitude = false;
  /// Evaluates only integers.
  bool is_integer = false;
};

/// What one evaluation at x shows.
struct RootEvaluation {
  bool is_above_root;
  double next = kNaN;     // the proposal for the next x; NaN to bisect
  bool is_final = false;  // x meets the caller's own stopping criterion
};

struct Root {
  double x;             // the last point that was evaluated
  double lower, upper;  // the final bracket
  bool is_final;        // as the last evaluation reported
};

/// A point between `lower` and `upper`, or `step` away from the finite one.
inline double bisect_bracket(double lower, double upper, double step, const RootOptions& options) {
  if (options.is_integer) step = std::max(step, 1.0);
  double x = (lower + upper) / 2;
  if (std::isinf(lower) || std::isinf(upper)) {
    x = std::isfinite(lower) ? lower + step : std::isfinite(upper) ? upper - step : 0;
  } else if (options.bisects_magnitude && lower * upper >= 0) {
    // A geometric mean with 0 would be 0, so one bisection covers at most 4 orders of magnitude.
    const auto [small, large] = std::minmax({std::abs(lower), std::abs(upper)});
    if (large > 4 * small)
      x = std::copysign(std::sqrt(large) * std::sqrt(std::max(small, 1e-8 * large)), x);
  }
  return options.is_integer ? std::floor(x) : x;
}

/// Finds the root between `lower` and `upper`, which may be infinite and are never evaluated.
/// `evaluate` maps x to a RootEvaluation. `start` is the first proposal.
template <class Evaluate>
Root find_root(Evaluate evaluate, double lower, double upper, double start,
               const RootOptions& options = {}) {
  Root root{start, lower, upper, false};
  double x = start, step = options.initial_step;
  for (int iteration = 0; iteration < options.max_iterations; ++iteration) {
    if (options.is_integer) x = std::ceil(x);
    const auto is_inside = [&] { return root.lower < x && x < root.upper; };
    if (!is_inside()) x = bisect_bracket(root.lower, root.upper, step, options), step *= 4;
    if (!is_inside()) break;
    const RootEvaluation evaluation = evaluate(x);
    (evaluation.is_above_root ? root.upper : root.lower) = root.x = x;
    root.is_final = evaluation.is_final;
    if (root.is_final || root.upper - root.lower <= options.tolerance) break;
    x = evaluation.next;
  }
  return root;
}

}  // namespace rootn
