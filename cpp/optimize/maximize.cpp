#include "optimize/maximize.hpp"

#include "optimize/diagnosis.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/multistart.hpp"
#include "optimize/newton.hpp"

namespace rootn {
namespace {

struct GenericSearchOptions {
  /// By the last start, the initial points span 8 orders of magnitude.
  MultistartOptions multistart{.max_starts = 24, .agreement = {.starts_per_optimum = 3}};
  /// One start in this many ignores the contrast's guess, which may lie in the wrong basin.
  int unguided_start_period = 4;
  /// An evaluation that costs less is cheap enough for precautions: a second search on the full
  /// data, and a last update of the Hessian.
  double max_cheap_cost = 2e6;
};
constexpr GenericSearchOptions kGenericOptions;

SearchResult search_from_initial_points(const Contrast& contrast, const FeasibleSet& feasible_set) {
  const Vector guess = contrast.guess_parameters(),
               no_guess = Vector::Constant(feasible_set.size(), kNaN);
  const auto generate = [&](int index) {
    // Start 1 is unguided too, since otherwise the first three could be the same point.
    const bool is_unguided = index == 1 || (index + 1) % kGenericOptions.unguided_start_period == 0;
    return generate_initial_point(contrast, feasible_set, is_unguided ? no_guess : guess, index);
  };
  return run_multistart(contrast, feasible_set, {generate},
                        make_newton_solver(contrast, feasible_set), kGenericOptions.multistart);
}

/// Searches the smallest subsample, and refines the result on each larger one.
SearchResult search_subsamples(const Contrast& contrast, const FeasibleSet& feasible_set) {
  const std::unique_ptr<Contrast> subsample = contrast.create_subsample();
  if (!subsample) return search_from_initial_points(contrast, feasible_set);
  const auto [best, runs] = search_subsamples(*subsample, feasible_set);
  std::vector<Vector> starts = select_candidates(runs, kSubsampleCandidates);
  if (!best.is_converged()) starts.push_back(best.theta);
  SearchResult result = refine_on_full_data(contrast, feasible_set, starts, best,
                                            make_newton_solver(contrast, feasible_set));

  // A subsample on which most starts disagree may lack the best maximum.
  const bool is_doubtful = 2 * best.agreeing_count < best.start_count && is_cheap(contrast);
  if (result.best.is_converged() && !is_doubtful) return result;
  for (Optimum& run : search_from_initial_points(contrast, feasible_set).runs)
    result.runs.push_back(std::move(run));
  result.best = select_best(result.runs);
  return result;
}

}  // namespace

bool is_cheap(const Contrast& contrast) {
  return contrast.estimate_evaluation_cost() < kGenericOptions.max_cheap_cost;
}

Optimum canonicalize_maximum(const Contrast& contrast, const FeasibleSet& feasible_set,
                             Optimum maximum) {
  // The Hessian is from before the last small step. With many rows the difference is negligible.
  Vector theta = contrast.canonicalize(maximum.theta, feasible_set);
  if (theta != maximum.theta || is_cheap(contrast)) {
    Vector gradient;
    maximum.theta = std::move(theta);
    maximum.value = contrast.compute_hessian(maximum.theta, gradient, maximum.hessian);
  }
  return maximum;
}

Optimum search_generic(const Contrast& contrast, const FeasibleSet& feasible_set) {
  return search_subsamples(contrast, feasible_set).best;
}

Optimum maximize(const Contrast& contrast, const FeasibleSet& feasible_set, const Vector& start) {
  if (auto direct = contrast.maximize_directly(feasible_set, start)) return std::move(*direct);
  Optimum optimum;
  if (start.size())
    optimum = maximize_newton(
        contrast, feasible_set,
        start.hasNaN() ? generate_initial_point(contrast, feasible_set, start, 0) : start);
  // A poor start can lead to a limit that is lower than a regular maximum.
  const bool is_new_limit =
      optimum.is_limit && !is_same_optimum(optimum, {.value = contrast.compute_value(start)});
  if (!optimum.is_converged() || is_new_limit) {
    std::optional<Optimum> specific = contrast.search_optimum(feasible_set);
    Optimum best = specific ? std::move(*specific) : search_generic(contrast, feasible_set);
    // A failure reports its best point, so that a search from that point does not lose ground.
    const bool is_higher = optimum.value > best.value && !is_same_optimum(optimum, best);
    const bool keeps_run = is_new_limit
                               ? !(best.is_converged() && best.value > optimum.value)
                               : is_higher && !best.is_converged() && !optimum.is_degenerate();
    optimum = verify_failure(contrast, feasible_set, std::move(keeps_run ? optimum : best));
  }
  if (!optimum.is_converged()) return optimum;
  return canonicalize_maximum(contrast, feasible_set, std::move(optimum));
}

}  // namespace rootn
