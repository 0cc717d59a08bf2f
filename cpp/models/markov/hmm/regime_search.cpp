#include "models/markov/hmm/regime_search.hpp"

#include "optimize/bfgs.hpp"
#include "optimize/multistart.hpp"
#include "optimize/newton.hpp"
#include "optimize/ranking.hpp"

namespace rootn::hmm {

namespace {

struct RegimeSearchOptions {
  int batch_size = 4;
  /// Typical for BFGS.
  double evaluations_per_start = 100;
  /// BFGS cannot reach a bound, so it may stop this far below its maximum.
  PolishOptions polish{.margin = 2, .margin_decay = 0.7};
  /// The stall limit is this multiple of the number of ordered pairs of regimes.
  int stall_limit_per_pair = 6;
  /// The operations to spend on starts that do not improve, and the starts that are always allowed.
  double stall_budget = 6e10, min_affordable_starts = 12;
  /// These starts are less diverse than an HMM's, so any disagreement extends the search.
  StallRule stall{.min_fraction = 0.3, .disagreement_weight = 1.5};
  CandidateOptions subsample_candidates{
      .min_separation = 0.1, .max_gap = 10, .max_count = 3, .includes_unconverged = true};
  /// How much H on the full data can increase from a subsample's maximum, for each multiple of the
  /// subsample's size. Sampling error adds 1/2 for each parameter on average, so 1 is allowed.
  double refinement_gap = 2.5, refinement_gap_per_parameter = 1;
};
constexpr RegimeSearchOptions kRegimeOptions;

LocalSolver make_bfgs_solver(const Contrast& contrast, const FeasibleSet& feasible_set) {
  const auto solve = [&](const Vector& start, double pruning_threshold) {
    return maximize_bfgs(contrast, feasible_set, start, pruning_threshold);
  };
  const auto prepare_polish = [&](Optimum& run) {
    if (contrast.is_degenerate(run.theta))
      run.status = Status::degenerate;
    else
      run.theta = contrast.canonicalize(run.theta, feasible_set);
  };
  return {solve, prepare_polish};
}

MultistartOptions choose_multistart_options(const Contrast& contrast, int regime_count) {
  const RegimeSearchOptions& regime = kRegimeOptions;
  MultistartOptions options{.batch_size = regime.batch_size,
                            .evaluations_per_start = regime.evaluations_per_start,
                            .polish = regime.polish,
                            .stall = regime.stall};
  if (regime_count == 1) options.max_starts = regime.batch_size;
  // The Hessians of one start cost about p times as much as its other evaluations.
  const double cost_per_start =
      regime.evaluations_per_start * contrast.size() * contrast.estimate_evaluation_cost();
  options.stall.limit = regime.stall_limit_per_pair * regime_count * (regime_count - 1);
  options.stall.max_limit =
      std::max(std::floor(regime.stall_budget / cost_per_start), regime.min_affordable_starts);
  return options;
}

}  // namespace

Optimum search_regimes(const Contrast& full_data, const Contrast& subsample,
                       const FeasibleSet& feasible_set, int regime_count,
                       const std::function<Vector(int)>& generate_start) {
  const RegimeSearchOptions& regime = kRegimeOptions;
  const auto [best, runs] = run_multistart(subsample, feasible_set, {generate_start},
                                           make_bfgs_solver(subsample, feasible_set),
                                           choose_multistart_options(subsample, regime_count));
  if (&full_data == &subsample) return best;

  const double size_ratio =
      full_data.estimate_evaluation_cost() / subsample.estimate_evaluation_cost();
  const RefinementOptions options{
      .max_gap = size_ratio *
                 (regime.refinement_gap + regime.refinement_gap_per_parameter * full_data.size()),
      .polish = regime.polish};
  SearchResult result = refine_on_full_data(
      full_data, feasible_set, select_candidates(runs, regime.subsample_candidates), best,
      make_bfgs_solver(full_data, feasible_set), options);
  if (result.best.is_converged()) return result.best;
  result.runs.push_back(maximize_newton(full_data, feasible_set, generate_start(0)));
  return select_best(result.runs);
}

}  // namespace rootn::hmm
