// The backtracking line search with Armijo's condition.
//
// The caller defines the path. It may be a line, or a curve such as the steps of Newton's method
// with damping inversely proportional to the step length.
#pragma once

#include <optional>

#include "base/types.hpp"

namespace rootn {

struct LineSearchOptions {
  /// The factor by which each trial shortens the step.
  double contraction;
  int max_trials;
  /// Armijo's constant: a step must achieve this fraction of its predicted increase.
  double min_increase_ratio = 0;
};

/// The change of the objective over one trial step.
struct Trial {
  double increase = kNaN;  // NaN rejects the step
  double predicted_increase = 0;
};

/// Calls try_step(length) for the lengths 1, contraction, contraction^2, ... until the increase is
/// sufficient and accept_step() returns true. Returns whether that happened. `try_step` returns a
/// Trial, or nothing to end the search.
template <class TryStep, class AcceptStep>
bool search_line(const LineSearchOptions& options, TryStep try_step, AcceptStep accept_step) {
  double length = 1;
  for (int count = 0; count < options.max_trials; ++count, length *= options.contraction) {
    const std::optional<Trial> trial = try_step(length);
    if (!trial) break;
    const double min_increase = options.min_increase_ratio * trial->predicted_increase;
    if (trial->increase >= min_increase && accept_step()) return true;
  }
  return false;
}

template <class TryStep>
bool search_line(const LineSearchOptions& options, TryStep try_step) {
  return search_line(options, try_step, [] { return true; });
}

}  // namespace rootn
