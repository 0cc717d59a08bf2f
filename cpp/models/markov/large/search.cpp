#include "models/markov/large/search.hpp"

#include <deque>
#include <utility>

#include "base/parallel.hpp"
#include "models/markov/large/local_solver.hpp"
#include "models/markov/large/moves.hpp"

namespace rootn::hmm::large {
namespace {

struct SearchOptions {
  /// The runs of one batch can use different threads. Batches do not depend on the thread count.
  int batch_size = 2;
  /// Above this many rows times components, an E-step is parallel, and runs share their buffers.
  double max_concurrent_size = 1e6;
  /// After the first batch, one in this many has independent starts. The others have moves.
  int start_period = 3;
  /// Values of H that differ by less belong to the same maximum, or to one that is as good.
  double agreement_tolerance = 0.5;
  /// A model with many parameters has countless maxima that differ only in how they fit noise. An
  /// increase prolongs the search if it exceeds this multiple of the root of their number.
  double significance_factor = 0.5;

  /// The horizon of pruning grows with the E-steps that have not improved, so that a search that
  /// can afford many also follows runs across plateaus.
  double min_horizon = 15, max_horizon = 150, horizon_per_stalled_step = 0.15;

  /// The search stops when this many E-steps have not improved the best maximum: the first if two
  /// independent starts reached it, and the second otherwise.
  double agreed_stall_count = 22, stall_count = 80;
  /// While the E-steps are cheap, it spends up to this many operations on further ones.
  double agreed_stall_budget = 1.4e8, stall_budget = 8e8, max_stall_count = 5000;
  /// Runs that take more E-steps than that are still given this many attempts.
  int min_stalled_runs = 4;
  /// Without any regular maximum, it gives up after this many starts.
  int max_failed_starts = 12;
  /// Improvements cannot prolong the search beyond this many runs per state.
  int max_runs_per_state = 40;

  /// A collapsed state is replaced this many times in one run, and once more for each 4 states.
  int min_repair_count = 2, states_per_repair = 4;
  /// The next best maxima are refined too if the best one collapses.
  std::size_t max_refinements = 4;

  /// Data with over twice this many rows are searched on a subsample first.
  Index min_subsample_rows = 12000, rows_per_component = 400, rows_per_parameter = 8;
};
constexpr SearchOptions kSearchOptions;

class Search {
 public:
  explicit Search(const Model& model) : model_(model), starts_(model), move_evaluator_(model) {
    const double size =
        double(model.chain->rows()) * model.chain->states * model.get_emission().component_count;
    const int count = size < kSearchOptions.max_concurrent_size ? kSearchOptions.batch_size : 1;
    while (std::ssize(solvers_) < count) solvers_.emplace_back(model);
  }

  /// Runs starts and moves until they stall.
  void explore() {
    const SearchOptions& options = kSearchOptions;
    const int n = model_.chain->states;
    if (n * model_.get_emission().component_count == 1) return run_starts(1);
    for (int batch = 0; !has_stalled(); ++batch) {
      const bool has_new_moves = !moves_ || move_count_ < 2 * n * (n - 1);
      if (!best_.is_usable() || n == 1 || !has_new_moves || batch % options.start_period == 0)
        run_starts(options.batch_size);
      else
        run_moves();
    }
  }

  /// Continues the search of a subsample, which can lack a rare state.
  void continue_search(const Search& subsample) {
    start_count_ = subsample.start_count_, degenerate_count_ = subsample.degenerate_count_;
    record_run(solve(subsample.best_.theta, {}, solvers_[0]), false);
    run_count_ = subsample.run_count_, agreeing_count_ = subsample.agreeing_count_;
    while (model_.chain->states > 1 && best_.is_usable() && stalled_runs_ == 0 && !has_stalled())
      run_moves();
    if (!best_.is_usable()) explore();
  }

  Vector complete_start(Vector start) {
    const Vector generated = starts_.generate_start(0, move_evaluator_);
    for (Index k = 0; k < start.size(); ++k)
      if (std::isnan(start[k])) start[k] = generated[k];
    return start;
  }

  bool has_maximum() const { return best_.is_usable(); }

  Optimum refine_best() {
    LocalResult result = best_;
    std::ranges::stable_sort(candidates_, std::ranges::greater(), &LocalResult::value);
    for (std::size_t k = 0; k < std::min(candidates_.size(), kSearchOptions.max_refinements); ++k) {
      result = solvers_[0].refine_maximum(candidates_[k].theta);
      if (result.is_usable()) break;
      agreeing_count_ = 1, ++degenerate_count_;
    }
    return {.status = result.status,
            .theta = std::move(result.theta),
            .value = result.value,
            .start_count = run_count_,
            .agreeing_count = agreeing_count_,
            .degenerate_count = degenerate_count_};
  }

 private:
  bool has_stalled() const {
    const SearchOptions& options = kSearchOptions;
    if (!best_.is_usable()) return start_count_ >= options.max_failed_starts;
    if (run_count_ >= options.max_runs_per_state * model_.chain->states) return true;
    const bool is_agreed = agreeing_start_count_ > 1;
    const double budget = is_agreed ? options.agreed_stall_budget : options.stall_budget;
    const double limit = std::clamp(budget / model_.estimate_evaluation_cost(),
                                    is_agreed ? options.agreed_stall_count : options.stall_count,
                                    options.max_stall_count);
    return stalled_evaluations_ >= limit && stalled_runs_ >= options.min_stalled_runs;
  }

  /// A local maximum, with each state that collapses on the way replaced.
  LocalResult solve(const Vector& start, const Pruning& pruning, LocalSolver& solver) const {
    const SearchOptions& options = kSearchOptions;
    const int n = model_.chain->states;
    const int max_repairs = n > 1 ? options.min_repair_count + n / options.states_per_repair : 0;
    LocalResult result = solver.approach_maximum(start, pruning);
    for (int attempt = 0; result.collapsed_state >= 0 && attempt < max_repairs; ++attempt) {
      const Vector repaired = MoveGenerator(starts_, solver.get_evaluator(), result.theta)
                                  .replace_state(result.collapsed_state, attempt);
      const int evaluation_count = result.evaluation_count;
      result = solver.approach_maximum(repaired, pruning);
      result.evaluation_count += evaluation_count;
    }
    return result;
  }

  void run_batch(int count, bool are_starts,
                 const std::function<Vector(int, Evaluator&)>& generate) {
    const SearchOptions& options = kSearchOptions;
    const Pruning pruning{
        best_.is_usable() ? best_.value - options.agreement_tolerance : -kInfinity,
        std::clamp(options.horizon_per_stalled_step * stalled_evaluations_, options.min_horizon,
                   options.max_horizon)};
    std::vector<LocalResult> results(count);
    const int task_count = std::min<int>(count, solvers_.size());
    parallel_for(task_count, 10 * count * model_.estimate_evaluation_cost(), [&](Index task) {
      LocalSolver& solver = solvers_[task];
      for (int k = task; k < count; k += task_count)
        results[k] = solve(generate(k, solver.get_evaluator()), pruning, solver);
    });
    for (LocalResult& result : results) record_run(std::move(result), are_starts);
  }

  void run_starts(int count) {
    run_batch(count, true, [&](int k, Evaluator& evaluator) {
      return starts_.generate_start(start_count_ + k, evaluator);
    });
    start_count_ += count;
  }

  void run_moves() {
    if (!moves_) moves_.emplace(starts_, move_evaluator_, best_.theta), move_count_ = 0;
    const int first = std::exchange(move_count_, move_count_ + kSearchOptions.batch_size);
    run_batch(kSearchOptions.batch_size, false,
              [&](int k, Evaluator&) { return moves_->generate_move(first + k); });
  }

  void record_run(LocalResult result, bool is_start) {
    const double tolerance = kSearchOptions.agreement_tolerance;
    ++run_count_, ++stalled_runs_;
    stalled_evaluations_ += result.evaluation_count;
    degenerate_count_ += result.status == Status::degenerate;
    if (!result.is_usable()) {
      if (!best_.is_usable() && result.value >= best_.value) best_ = std::move(result);
      return;
    }
    const double increase = best_.is_usable() ? result.value - best_.value : kInfinity;
    if (increase > significant_increase_) stalled_evaluations_ = stalled_runs_ = 0;
    if (increase > tolerance) {
      agreeing_count_ = agreeing_start_count_ = 0;
      moves_.reset();
      best_ = result;
    }
    if (increase < -tolerance) return;
    ++agreeing_count_, agreeing_start_count_ += is_start;
    if (result.value < best_.value) return;
    best_ = result;
    candidates_.push_back(std::move(result));
  }

  const Model& model_;
  const double significant_increase_ =
      kSearchOptions.significance_factor * std::sqrt(model_.chain->parameters);
  StartGenerator starts_;
  std::deque<LocalSolver> solvers_;
  Evaluator move_evaluator_;
  std::optional<MoveGenerator> moves_;  // from the best maximum
  LocalResult best_;
  std::vector<LocalResult> candidates_;  // each run that was the best so far
  int run_count_ = 0, start_count_ = 0, move_count_ = 0, degenerate_count_ = 0;
  int agreeing_count_ = 0, agreeing_start_count_ = 0, stalled_runs_ = 0, stalled_evaluations_ = 0;
};

}  // namespace

Optimum find_maximum(const Model& model, const Vector& start) {
  const SearchOptions& options = kSearchOptions;
  if (start.size()) {
    const Vector complete = std::isnan(start.sum()) ? Search(model).complete_start(start) : start;
    LocalResult result = LocalSolver(model).refine_maximum(complete);
    if (result.status == Status::converged)
      return {.status = result.status, .theta = std::move(result.theta), .value = result.value};
  }
  const Index component_count = model.chain->states * model.get_emission().component_count;
  const Index subsample_rows =
      std::max({options.min_subsample_rows, options.rows_per_component * component_count,
                options.rows_per_parameter * model.chain->parameters});
  Search search(model);
  if (component_count > 1 && model.chain->rows() > 2 * subsample_rows) {
    const Model subsample = model.select_subsample(subsample_rows);
    Search subsample_search(subsample);
    subsample_search.explore();
    if (subsample_search.has_maximum()) search.continue_search(subsample_search);
  }
  if (!search.has_maximum()) search.explore();
  return search.refine_best();
}

}  // namespace rootn::hmm::large
