// The tolerances and budgets of a multistart search. Differences of H are in log-likelihood units.
#pragma once

#include <limits>

#include "base/types.hpp"

namespace rootn {

/// How Newton's method completes the results of an approximate solver.
struct PolishOptions {
  /// A run that ends further below the best maximum is pruned. An approximate solver stops short of
  /// its maximum by up to this much.
  double margin = 0;
  /// Multiplies the margin whenever polishing only finds a lower maximum. With too many states
  /// there are very many maxima of nearly equal H, and polishing each would gain nothing.
  double margin_decay = 1;
  /// A run this close to one that was polished, both in H and by the quadratic model, leads to the
  /// same maximum, so it is not polished again. That is 0.45 standard errors.
  double basin_radius = 0.1;
  /// If there is no maximum, Newton's method reconsiders this many runs that ended as degenerate.
  int max_degenerate_retries = 4;
};

/// Stops when enough starts have reached the best result. It suits a solver that always converges.
struct AgreementRule {
  /// The starts that must agree on the best maximum are this multiple of the number of distinct
  /// maxima, minus 1. So each new maximum demands more evidence. 0 disables the rule.
  int starts_per_optimum = 0;
  /// Two starts can agree by chance.
  int min_starts = 3;
  /// A failure is reported to the user, so it needs more agreement than a single maximum.
  int min_agreeing_failures = 6;
};

/// Stops when many consecutive starts have not improved on the best maximum.
struct StallRule {
  /// The number of such starts if the runs disagree completely. Infinity disables the rule.
  double limit = kInfinity;
  /// The lower bound on that number, and the upper bound that the work budget allows.
  double min_limit = 0, max_limit = kInfinity;
  /// Bounds the total number of starts, as a multiple of the limit, if improvements keep coming.
  double max_total_ratio = 4;

  /// Agreement suggests a simple surface, so only a fraction of the limit applies:
  ///   min_fraction + disagreement_weight * d^disagreement_power + competitor_weight * c,
  /// where d is the fraction of runs that missed the best maximum, and c is 1 if another maximum is
  /// within the polishing margin of it.
  double min_fraction = 1, disagreement_weight = 0, disagreement_power = 1, competitor_weight = 0;
  /// Only `min_fraction` applies if three runs agree and all others are lower by this. A state that
  /// is poorly used would leave other runs nearly as high.
  double decisive_lead = kInfinity;

  /// What a start counts if its solver ends at a degenerate point, which says little about the
  /// regular maxima.
  double degenerate_start_weight = 1;
  /// Multiplies the limit if most starts do so. Regular maxima then have small basins.
  double degenerate_limit_ratio = 1;
};

struct MultistartOptions {
  /// Unlimited by default, so either this or one of the stopping rules must be set.
  int max_starts = std::numeric_limits<int>::max();
  /// The starts that are solved in parallel. It is independent of the thread count, so that the
  /// result is too.
  int batch_size = 1;
  /// The typical cost of one start in evaluations of H, for the choice of the thread count.
  double evaluations_per_start = 100;
  PolishOptions polish = {};
  AgreementRule agreement = {};
  StallRule stall = {};
};

/// How the candidates from a subsample are solved on the full data.
struct RefinementOptions {
  /// Once one has converged, no more than this many are solved. Each solve is expensive.
  std::size_t max_solves = -1;
  /// Nor is a candidate whose H on the full data is further below the best maximum.
  double max_gap = kInfinity;
  PolishOptions polish = {};
};

}  // namespace rootn
