// The search for an HMM's best maximum: EM from many starts, polished by Newton's method.
#include "models/markov/hmm/binning.hpp"
#include "models/markov/hmm/initial_points.hpp"
#include "models/markov/hmm/likelihood.hpp"
#include "optimize/multistart.hpp"
#include "optimize/ranking.hpp"

namespace rootn::hmm {
namespace {

struct HmmSearchOptions {
  int batch_size = 4;

  /// EM converges linearly, so Newton's method is faster from here on.
  int max_em_iterations = 100;
  double em_tolerance = 4e-3;
  /// From a subsample's maximum EM needs fewer iterations, and each is expensive.
  int max_refinement_iterations = 50;
  double refinement_tolerance = 0.3;

  /// How far below its maximum EM may stop. It ignores what the first row of each sequence says
  /// about a stationary distribution, which adds the second amount for each.
  double polish_margin = 2, polish_margin_per_sequence = 0.1;

  /// The stall limit is this multiple of the number of ordered pairs of states, since each
  /// perturbation merges one state and splits another. A subsample gets that fraction of it.
  double stall_limit_per_pair = 6, subsample_effort = 0.5;
  /// The operations to spend on starts that do not improve, beyond the first two batches.
  double stall_budget = 4e9;
  /// Independent starts can all agree and still miss a narrow state, so at least this many batches
  /// run if they are within the budget.
  int min_stalled_batches = 3;
  StallRule stall{.min_fraction = 0.25,
                  .disagreement_weight = 1,
                  .disagreement_power = 2,
                  .competitor_weight = 0.5,
                  .decisive_lead = 8,
                  .degenerate_start_weight = 0.1,
                  .degenerate_limit_ratio = 3};

  /// The independent batches before any perturbation. After them, two of three batches perturb.
  int initial_batches = 2, perturbations_per_start = 2;
  /// Of each 8 independent starts, 2 are random, or 4 if most starts are degenerate. The others
  /// partition the rows, which finds the best maximum more often.
  int start_period = 8, random_starts = 2, degenerate_random_starts = 4;
  /// Of each 3 perturbations, the last starts from a runner-up, whose neighbours may be higher.
  int perturbation_period = 3, runner_up_count = 3;
  CandidateOptions perturbation_bases{.min_separation = 0.1, .includes_unconverged = true};

  /// If few starts agree, the search goes on with more varied ones, until this many for each state
  /// have not improved, or they have cost that many operations.
  double exploration_limit_per_state = 100, exploration_budget = 1e10;
  /// The limit if the starts agree, but on a likelihood that tends to have small basins.
  double confirmation_limit_per_state = 50;
  /// Enough to keep the lanes of two threads busy.
  int exploration_batch_size = 32;
  /// Of each 8 of them, 4 are independent, 3 redraw the transitions of an optimum, and 1 splits and
  /// merges its states.
  int exploration_period = 8, structured_starts = 4, redrawn_starts = 3;
  /// With mixture emissions, this many more move one component of an optimum.
  int component_moves = 8;
  /// The whole limit applies only if under about a tenth of the starts agree.
  StallRule exploration_stall{
      .max_total_ratio = 2, .min_fraction = 0.5, .disagreement_weight = 1, .disagreement_power = 8};
  /// On a flat likelihood, polishing every run near the best would take most of the time.
  double exploration_margin_decay = 0.93;

  /// One evaluation on the full data ranks these candidates, and only the best few are solved.
  CandidateOptions subsample_candidates{
      .min_separation = 0.05, .max_count = 12, .includes_unconverged = true};
  std::size_t max_refinements = 3;
  /// How much H on the full data can increase from a subsample's maximum. That grows with the
  /// number of rows, since the subsample's size is fixed.
  double refinement_gap = 20, refinement_gap_per_row = 0.004;
};
constexpr HmmSearchOptions kHmmOptions;

PolishOptions choose_polish_options(const Chain& chain) {
  const double sequence_count = chain.stationary ? chain.sequences() : 0;
  return {.margin =
              kHmmOptions.polish_margin + kHmmOptions.polish_margin_per_sequence * sequence_count};
}

Optimum convert_to_optimum(EmResult result) {
  const Status status = result.is_degenerate          ? Status::degenerate
                        : std::isfinite(result.value) ? Status::stalled
                                                      : Status::no_start;
  return {status, std::move(result.theta), result.value};
}

std::vector<Optimum> convert_to_optima(std::vector<EmResult> results) {
  std::vector<Optimum> runs;
  for (EmResult& result : results) runs.push_back(convert_to_optimum(std::move(result)));
  return runs;
}

LocalSolver make_em_solver(const Model& model, const Em& em, const FeasibleSet& feasible_set,
                           int max_iterations, double tolerance) {
  const auto solve = [=, &em](const Vector& start, double pruning_threshold) {
    return convert_to_optimum(em.run(start, {max_iterations, tolerance, pruning_threshold}));
  };
  const auto solve_batch = [=, &em](int count, const auto& generate_start, double threshold) {
    return convert_to_optima(
        em.run_batch(count, generate_start, {max_iterations, tolerance, threshold}));
  };
  const auto prepare_polish = [&](Optimum& run) {
    const EmResult result = em.expect(run.theta);
    run.theta = em.snap_to_boundary(result);
    const Vector ordered = model.ordered(run.theta, result.counts.state_occupancy);
    if (feasible_set.contains(ordered)) run.theta = ordered;
  };
  return {solve, prepare_polish, solve_batch};
}

/// Alternates between batches of independent starts and of perturbations of the best runs.
class StartSchedule {
 public:
  explicit StartSchedule(const InitialPoints& points) : points_(points) {}

  void prepare_batch(const SearchHistory& history) {
    const HmmSearchOptions& options = kHmmOptions;
    const int initial_count = options.initial_batches * options.batch_size;
    bases_ = select_candidates(history.runs, options.perturbation_bases);
    is_perturbing_ =
        independent_count_ >= initial_count && !bases_.empty() &&
        perturbation_count_ < options.perturbations_per_start * independent_count_ - initial_count;
    // If most starts are degenerate, the regular maxima are narrow and far apart.
    is_exploring_ = history.is_mostly_degenerate();
    int& count = is_perturbing_ ? perturbation_count_ : independent_count_;
    index_offset_ = count - std::ssize(history.runs);
    count += options.batch_size;
  }

  Vector generate_start(int index) const {
    const HmmSearchOptions& options = kHmmOptions;
    const int k = index + index_offset_;  // among the starts of its kind
    if (!is_perturbing_) {
      const int random_count =
          is_exploring_ ? options.degenerate_random_starts : options.random_starts;
      const bool is_random = k % options.start_period >= options.start_period - random_count;
      return is_random ? points_.generate_random(k) : points_.generate_from_partition(k);
    }
    const int cycle = k / options.perturbation_period;
    const bool uses_runner_up = (k + 1) % options.perturbation_period == 0;
    const int rank = is_exploring_    ? cycle
                     : uses_runner_up ? 1 + cycle % options.runner_up_count
                                      : 0;
    return points_.perturb_optimum(bases_[rank % bases_.size()], k);
  }

 private:
  const InitialPoints& points_;
  std::vector<Vector> bases_;
  int independent_count_ = 0, perturbation_count_ = 0, index_offset_ = 0;
  bool is_perturbing_ = false, is_exploring_ = false;
};

/// Continues an inconclusive search, whose best maximum may have a small basin. EM runs on binned
/// observations, and Newton's method on the exact ones.
SearchResult explore(const Likelihood& likelihood, const FeasibleSet& feasible_set,
                     const LocalSolver& exact_solver, MultistartOptions options,
                     std::vector<Optimum> runs, double limit_per_state) {
  const HmmSearchOptions& hmm = kHmmOptions;
  const Likelihood binned(bin_observations(likelihood.model(), Binning::nearly_equal));
  const Em em(binned.model(), feasible_set);
  const InitialPoints points(binned.model(), em);
  std::vector<Vector> bases;
  double binning_error = 0;  // of H, at the best optimum
  const auto prepare_batch = [&](const SearchHistory& history) {
    bases = select_candidates(history.runs, hmm.perturbation_bases);
    if (bases.empty() || binned.model().chain == likelihood.model().chain) return;
    binning_error = binned.compute_value(bases[0]) - likelihood.compute_value(bases[0]);
    if (!std::isfinite(binning_error)) binning_error = 0;
  };

  const int first_index = runs.size();  // so that no perturbation is repeated
  const int period =
      hmm.exploration_period + (binned.model().hints->components.empty() ? 0 : hmm.component_moves);
  const auto generate = [&](int index) {
    const int k = first_index + index, cycle = k / period, kind = k % period;
    if (kind < hmm.structured_starts || bases.empty()) return points.generate_structured(k);
    const int rank = cycle % 2 ? 1 + cycle / 2 % hmm.runner_up_count : 0;
    const Vector& base = bases[rank % bases.size()];
    if (kind >= hmm.exploration_period) return points.move_component(base, k);
    return kind < hmm.structured_starts + hmm.redrawn_starts
               ? points.redraw_transitions(base, k)
               : points.perturb_optimum(base, first_index + cycle);
  };

  LocalSolver solver;
  solver.solve_batch = [&](int count, const auto& generate_start, double threshold) {
    std::vector<Optimum> batch = convert_to_optima(
        em.run_batch(count, generate_start,
                     {hmm.max_em_iterations, hmm.em_tolerance, threshold + binning_error}));
    for (Optimum& run : batch) run.value -= binning_error;
    return batch;
  };
  solver.prepare_polish = [&](Optimum& run) {
    if (likelihood.is_degenerate(run.theta))
      run.status = Status::degenerate;
    else
      exact_solver.prepare_polish(run);
  };
  options.batch_size = hmm.exploration_batch_size;
  options.polish.margin_decay = hmm.exploration_margin_decay;
  options.stall = hmm.exploration_stall;
  options.stall.limit = limit_per_state * likelihood.model().chain->states;
  options.stall.max_limit =
      hmm.exploration_budget / hmm.max_em_iterations / binned.estimate_evaluation_cost();
  return run_multistart(likelihood, feasible_set, {generate, prepare_batch}, solver, options,
                        std::move(runs));
}

/// A collapse shows that narrow states fit. If half as many parameters are on a bound as there are
/// transitions, the states change rarely, and each division of the rows is a maximum of its own.
bool suggests_small_basins(const Optimum& best, const FeasibleSet& feasible_set, int state_count) {
  const Index bound_count = (best.theta.array() <= feasible_set.lower.array()).count();
  return best.degenerate_count || 2 * bound_count >= state_count * (state_count - 1);
}

SearchResult search_with_em(const Likelihood& likelihood, const FeasibleSet& feasible_set,
                            bool is_subsample) {
  const HmmSearchOptions& hmm = kHmmOptions;
  const Model model = bin_observations(likelihood.model(), Binning::ties_only);
  const int n = model.chain->states;
  MultistartOptions options{.batch_size = hmm.batch_size,
                            .evaluations_per_start = double(hmm.max_em_iterations),
                            .polish = choose_polish_options(*model.chain),
                            .stall = hmm.stall};
  if (n == 1) options.max_starts = hmm.batch_size;
  const double affordable_starts =
      hmm.stall_budget / hmm.max_em_iterations / likelihood.estimate_evaluation_cost();
  options.stall.limit =
      (is_subsample ? hmm.subsample_effort : 1) * hmm.stall_limit_per_pair * n * (n - 1);
  options.stall.max_limit = 2 * hmm.batch_size + affordable_starts;
  options.stall.min_limit = is_subsample
                                ? hmm.batch_size
                                : std::min<double>(hmm.min_stalled_batches * hmm.batch_size,
                                                   hmm.batch_size + affordable_starts);

  const Em em(model, feasible_set);
  const InitialPoints points(model, em);
  StartSchedule schedule(points);
  const StartGenerator generator{
      [&](int index) { return schedule.generate_start(index); },
      [&](const SearchHistory& history) { schedule.prepare_batch(history); }};
  const LocalSolver solver =
      make_em_solver(model, em, feasible_set, hmm.max_em_iterations, hmm.em_tolerance);
  SearchResult result = run_multistart(likelihood, feasible_set, generator, solver, options);
  // These starts vary the states but not their mixture components, so agreement shows too little.
  const bool is_conclusive = model.hints->components.empty() && !is_inconclusive(result.best);
  if (n == 1 || (is_conclusive && !suggests_small_basins(result.best, feasible_set, n)))
    return result;
  return explore(
      likelihood, feasible_set, solver, options, std::move(result.runs),
      is_conclusive ? hmm.confirmation_limit_per_state : hmm.exploration_limit_per_state);
}

}  // namespace

std::optional<Optimum> Likelihood::search_optimum(const FeasibleSet& feasible_set) const {
  const HmmSearchOptions& hmm = kHmmOptions;
  const Likelihood subsample(model_.select_subsample());
  if (subsample.model_.chain == model_.chain)
    return search_with_em(*this, feasible_set, false).best;

  const auto [best, runs] = search_with_em(subsample, feasible_set, true);
  std::vector<Vector> starts = select_candidates(runs, hmm.subsample_candidates);
  if (starts.empty()) starts.push_back(best.theta);
  // A transition absent from the subsample may occur in other rows.
  const Em em(model_, feasible_set);
  for (Vector& start : starts) start = em.make_interior(start);
  const LocalSolver solver = make_em_solver(model_, em, feasible_set, hmm.max_refinement_iterations,
                                            hmm.refinement_tolerance);
  const RefinementOptions options{
      .max_solves = hmm.max_refinements,
      .max_gap = hmm.refinement_gap + hmm.refinement_gap_per_row * model_.chain->rows(),
      .polish = choose_polish_options(*model_.chain)};
  return refine_on_full_data(*this, feasible_set, starts, best, solver, options).best;
}

}  // namespace rootn::hmm
