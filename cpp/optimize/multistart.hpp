// The multistart driver. A model supplies the starts, and perhaps a faster local solver.
#pragma once

#include <functional>
#include <vector>

#include "contrast/contrast.hpp"
#include "optimize/multistart_options.hpp"

namespace rootn {

struct LocalSolver {
  /// Maximises H from a start, and may stop early if it cannot reach the threshold. It may run on
  /// several threads at once. A `stalled` result with no Hessian is approximate: the driver
  /// polishes it by Newton's method unless it is pruned.
  std::function<Optimum(const Vector& start, double pruning_threshold)> solve;
  /// For an approximate solver: makes a result canonical before it is polished, so that duplicates
  /// are recognised. It may instead mark the result as degenerate.
  std::function<void(Optimum&)> prepare_polish = {};
  /// Optional. It replaces `solve` for each batch of `run_multistart`, and chooses its own threads.
  std::function<std::vector<Optimum>(int count, const std::function<Vector(int)>& generate_start,
                                     double pruning_threshold)>
      solve_batch = {};
};

/// `maximize_newton`. Both arguments must outlive the solver.
LocalSolver make_newton_solver(const Contrast& contrast, const FeasibleSet& feasible_set);

struct SearchHistory {
  std::vector<Optimum> runs;
  int degenerate_start_count = 0;  // of the local solver, before polishing

  bool is_mostly_degenerate() const { return 2 * degenerate_start_count > std::ssize(runs); }
};

struct StartGenerator {
  /// The start with this index. It may run on several threads at once.
  std::function<Vector(int index)> generate;
  /// Optional. It runs before each batch, so that the starts can depend on the earlier runs.
  std::function<void(const SearchHistory&)> prepare_batch = {};
};

struct SearchResult {
  Optimum best;
  std::vector<Optimum> runs;
};

/// Solves from one batch of starts after another, until a stopping rule holds. It continues a
/// search that made the `earlier_runs`.
SearchResult run_multistart(const Contrast& contrast, const FeasibleSet& feasible_set,
                            const StartGenerator& generator, const LocalSolver& solver,
                            const MultistartOptions& options,
                            std::vector<Optimum> earlier_runs = {});

/// Whether a search should be continued with other starts: it failed, or few starts agree.
bool is_inconclusive(const Optimum& best);

/// Solves on the full data from the `starts` that a search of a subsample found, in the order of
/// their H. The result has the counts of starts of `subsample_best`.
SearchResult refine_on_full_data(const Contrast& contrast, const FeasibleSet& feasible_set,
                                 const std::vector<Vector>& starts, const Optimum& subsample_best,
                                 const LocalSolver& solver, const RefinementOptions& options = {});

}  // namespace rootn
