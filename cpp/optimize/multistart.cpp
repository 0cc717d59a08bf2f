#include "optimize/multistart.hpp"

#include <algorithm>
#include <numeric>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/newton.hpp"
#include "optimize/newton_options.hpp"
#include "optimize/ranking.hpp"

namespace rootn {
namespace {

/// A run whose parameters are all within this fraction of those of a failed polish repeats it.
constexpr double kMaxRepeatedChange = 0.01;

/// Collects the results of a local solver, and polishes those that are approximate.
class RunCollector {
 public:
  RunCollector(const Contrast& contrast, const FeasibleSet& feasible_set, const LocalSolver& solver,
               const PolishOptions& options, std::vector<Optimum> earlier_runs = {})
      : contrast_(contrast),
        feasible_set_(feasible_set),
        solver_(solver),
        options_(options),
        margin_(options.margin),
        history_{std::move(earlier_runs)} {
    for (const Optimum& run : history_.runs) update_incumbent(run);
  }

  const SearchHistory& get_history() const { return history_; }
  bool has_maximum() const { return incumbent_.is_converged(); }

  /// The highest verified maximum, with its status and value only.
  const Optimum& get_incumbent() const { return incumbent_; }
  double get_pruning_threshold() const { return incumbent_.value - options_.margin; }

  /// Returns whether the run improved on the incumbent.
  bool add_run(Optimum run) {
    history_.degenerate_start_count += run.status == Status::degenerate;
    if (run.status == Status::stalled && !run.has_hessian() &&
        run.value > incumbent_.value - margin_)
      run = polish_run(std::move(run));
    history_.runs.push_back(std::move(run));
    return update_incumbent(history_.runs.back());
  }

  /// An approximate solver's test for degeneracy is approximate too. If there is no maximum,
  /// Newton's method reconsiders up to `max_count` runs that failed it.
  void retry_degenerate_runs(int max_count) {
    if (has_maximum()) return;
    for (Optimum& run : history_.runs) {
      if (run.status != Status::degenerate || run.has_hessian() || max_count-- <= 0) continue;
      if (Optimum retry = maximize_newton(contrast_, feasible_set_, run.theta);
          retry.is_converged())
        run = std::move(retry);
    }
  }

  SearchResult release_result() {
    // A run that stalls at the value of a ridge is on that ridge.
    for (const Optimum& ridge : history_.runs) {
      if (ridge.status != Status::singular) continue;
      for (Optimum& run : history_.runs)
        if (run.status == Status::stalled &&
            std::abs(run.value - ridge.value) < kNewtonOptions.plateau_increase)
          run = ridge;
    }
    return {select_best(history_.runs), std::move(history_.runs)};
  }

 private:
  /// A point from which Newton's method reached the run with this index.
  struct BasinPoint {
    Vector theta;
    double value;
    std::size_t run_index;
  };

  bool update_incumbent(const Optimum& run) {
    const bool is_improvement =
        run.is_converged() && run.value > incumbent_.value && !is_same_optimum(run, incumbent_);
    if (is_improvement) incumbent_ = {.status = run.status, .value = run.value};
    return is_improvement;
  }

  Optimum polish_run(Optimum run) {
    if (solver_.prepare_polish) solver_.prepare_polish(run);
    if (run.is_degenerate()) return run;
    for (const auto& [theta, value, run_index] : basin_points_) {
      const Optimum& known = history_.runs[run_index];
      if (!(std::abs(run.value - value) < options_.basin_radius)) continue;
      const Vector step = run.theta - theta;
      // The Hessian at a collapse measures no distance, so the parameters are compared.
      if (known.is_converged()
              ? std::abs(compute_quadratic_form(known.hessian, step)) / 2 < options_.basin_radius
              : (step.array().abs() <= kMaxRepeatedChange * theta.array().abs()).all())
        return known;
    }
    Optimum result = maximize_newton(contrast_, feasible_set_, run.theta, incumbent_.value);
    basin_points_.push_back({run.theta, run.value, history_.runs.size()});

    if (result.value > run.value && result.value < incumbent_.value &&
        !is_same_optimum(result, incumbent_))
      margin_ = std::max(options_.margin_decay * margin_, 2 * options_.basin_radius);
    return result;
  }

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const LocalSolver& solver_;
  const PolishOptions options_;
  double margin_;
  SearchHistory history_;
  Optimum incumbent_;
  std::vector<BasinPoint> basin_points_;
};

bool has_enough_agreement(const std::vector<Optimum>& runs, const AgreementRule& rule) {
  if (!rule.starts_per_optimum || std::ssize(runs) < rule.min_starts) return false;
  const Optimum best = select_best(runs);
  const int required_count =
      best.is_converged() && !best.is_limit
          ? rule.starts_per_optimum * std::ssize(select_candidates(runs, {})) - 1
          : rule.min_agreeing_failures;
  return best.agreeing_count >= required_count;
}

/// The fraction of the stall limit that applies, given how well the runs agree.
double compute_stall_fraction(const RunCollector& collector, const StallRule& rule) {
  const std::vector<Optimum>& runs = collector.get_history().runs;
  const Optimum& incumbent = collector.get_incumbent();
  int agreeing_count = 0;
  bool has_close_run = false, has_competitor = false;
  for (const Optimum& run : runs) {
    if (is_same_optimum(run, incumbent)) {
      ++agreeing_count;
    } else {
      has_close_run |= run.value > incumbent.value - rule.decisive_lead;
      has_competitor |= run.is_converged() && run.value > collector.get_pruning_threshold();
    }
  }
  if (agreeing_count >= 3 && !has_close_run) return rule.min_fraction;
  const double disagreement = 1 - double(agreeing_count) / runs.size();
  return std::min(1.0,
                  rule.min_fraction +
                      rule.disagreement_weight * std::pow(disagreement, rule.disagreement_power) +
                      rule.competitor_weight * has_competitor);
}

/// The indices of `values`, in the order of decreasing value.
std::vector<Index> sort_descending(const Vector& values) {
  std::vector<Index> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::greater(), [&](Index i) { return values[i]; });
  return order;
}

}  // namespace

LocalSolver make_newton_solver(const Contrast& contrast, const FeasibleSet& feasible_set) {
  return {[&](const Vector& start, double pruning_threshold) {
    return maximize_newton(contrast, feasible_set, start, pruning_threshold);
  }};
}

SearchResult run_multistart(const Contrast& contrast, const FeasibleSet& feasible_set,
                            const StartGenerator& generator, const LocalSolver& solver,
                            const MultistartOptions& options, std::vector<Optimum> earlier_runs) {
  const StallRule& stall = options.stall;
  const double cost_per_start = options.evaluations_per_start * contrast.estimate_evaluation_cost();
  RunCollector collector(contrast, feasible_set, solver, options.polish, std::move(earlier_runs));
  const SearchHistory& history = collector.get_history();
  double weighted_starts = 0, starts_without_improvement = 0;
  for (int first = 0; first < options.max_starts; first += options.batch_size) {
    if (generator.prepare_batch) generator.prepare_batch(history);
    const double limit_ratio = history.is_mostly_degenerate() ? stall.degenerate_limit_ratio : 1;
    const double stall_limit = std::min(limit_ratio * stall.limit, stall.max_limit);

    const int count = std::min(options.batch_size, options.max_starts - first);
    const auto generate_start = [&](int k) { return generator.generate(first + k); };
    const double threshold = collector.get_pruning_threshold();
    std::vector<Optimum> batch(count);
    if (solver.solve_batch)
      batch = solver.solve_batch(count, generate_start, threshold);
    else
      parallel_for(count, count * cost_per_start,
                   [&](Index k) { batch[k] = solver.solve(generate_start(k), threshold); });
    Vector values(count);
    std::ranges::transform(batch, values.begin(), &Optimum::value);
    // Polishing the highest first lets it prune the others.
    bool has_improved = false;
    double weight = count;
    for (const Index k : sort_descending(values)) {
      if (batch[k].status == Status::degenerate) weight -= 1 - stall.degenerate_start_weight;
      has_improved |= collector.add_run(std::move(batch[k]));
    }
    weighted_starts += weight;
    starts_without_improvement = has_improved ? 0 : starts_without_improvement + weight;

    if (has_enough_agreement(history.runs, options.agreement)) break;
    if (weighted_starts > stall.max_total_ratio * stall_limit) break;
    if (starts_without_improvement >=
        std::max(stall.min_limit, stall_limit * compute_stall_fraction(collector, stall)))
      break;
  }
  collector.retry_degenerate_runs(options.polish.max_degenerate_retries);
  return collector.release_result();
}

bool is_inconclusive(const Optimum& best) {
  // Well-separated states reach twice this. Where a better maximum was missed, it was under 0.25.
  constexpr double kMinAgreement = 1.0 / 3;
  return !best.is_converged() || best.agreeing_count < kMinAgreement * best.start_count;
}

SearchResult refine_on_full_data(const Contrast& contrast, const FeasibleSet& feasible_set,
                                 const std::vector<Vector>& starts, const Optimum& subsample_best,
                                 const LocalSolver& solver, const RefinementOptions& options) {
  Vector values = Vector::Zero(starts.size());
  for (Index k = 0; k < values.size() && values.size() > 1; ++k)
    values[k] = compute_feasible_value(contrast, feasible_set, starts[k]);

  RunCollector collector(contrast, feasible_set, solver, options.polish);
  for (std::size_t rank = 0; const Index k : sort_descending(values)) {
    const bool is_promising = rank++ < options.max_solves &&
                              values[k] >= collector.get_incumbent().value - options.max_gap;
    if (is_promising || !collector.has_maximum())
      collector.add_run(solver.solve(starts[k], collector.get_pruning_threshold()));
  }
  SearchResult result = collector.release_result();
  result.best.start_count = subsample_best.start_count;
  result.best.agreeing_count = subsample_best.agreeing_count;
  result.best.degenerate_count = subsample_best.degenerate_count;
  return result;
}

}  // namespace rootn
