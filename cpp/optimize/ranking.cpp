#include "optimize/ranking.hpp"

#include <algorithm>

namespace rootn {
namespace {

/// A difference of 1e-6 in H is a distance of 0.001 standard errors. The second term is rounding.
double compute_duplicate_tolerance(double value) { return 1e-6 + 1e-12 * std::abs(value); }

bool is_higher(const Optimum& a, const Optimum& b) {
  return a.value > b.value + compute_duplicate_tolerance(a.value);
}

/// The first of the highest runs that satisfy the predicate, or null.
template <class Predicate>
const Optimum* find_highest(const std::vector<Optimum>& runs, Predicate predicate) {
  const Optimum* best = nullptr;
  for (const Optimum& run : runs)
    if (predicate(run) && (!best || is_higher(run, *best))) best = &run;
  return best;
}

const Optimum* find_best(const std::vector<Optimum>& runs) {
  const Optimum* maximum =
      find_highest(runs, [](const Optimum& run) { return run.is_converged(); });
  const Optimum* failure = find_highest(runs, [&](const Optimum& run) {
    return !maximum || run.status == Status::at_infinity || run.status == Status::singular;
  });
  return !maximum || (failure && is_higher(*failure, *maximum)) ? failure : maximum;
}

}  // namespace

bool is_same_optimum(const Optimum& a, const Optimum& b) {
  const double difference = std::abs(a.value - b.value);
  return std::isfinite(difference) && difference <= compute_duplicate_tolerance(a.value);
}

Optimum select_best(const std::vector<Optimum>& runs) {
  if (runs.empty()) return {};
  Optimum best = *find_best(runs);
  best.start_count = runs.size();
  best.agreeing_count = best.degenerate_count = 0;
  int singular_count = 0;
  for (const Optimum& run : runs) {
    best.agreeing_count += run.is_converged() == best.is_converged() && is_same_optimum(run, best);
    best.degenerate_count += run.is_degenerate();
    singular_count += run.status == Status::singular && is_same_optimum(run, best);
  }
  // A value that half of the runs reached without diverging is a ridge, not a limit.
  if (best.status == Status::at_infinity && singular_count &&
      2 * singular_count >= best.agreeing_count) {
    const auto is_singular = [](const Optimum& run) { return run.status == Status::singular; };
    best.status = Status::singular;
    best.failed_parameter_mask = find_highest(runs, is_singular)->failed_parameter_mask;
  }
  return best;
}

std::vector<Vector> select_candidates(const std::vector<Optimum>& runs,
                                      const CandidateOptions& options) {
  if (runs.empty()) return {};
  std::vector<const Optimum*> candidates;
  const double min_value = find_best(runs)->value - options.max_gap;
  for (const Optimum& run : runs) {
    const bool qualifies =
        run.is_converged() || (options.includes_unconverged && !run.is_degenerate());
    // Keeping the first copy of an optimum makes the choice independent of rounding.
    const auto is_copy = [&](const Optimum* other) { return is_same_optimum(run, *other); };
    if (qualifies && run.value > min_value && std::ranges::none_of(candidates, is_copy))
      candidates.push_back(&run);
  }
  std::ranges::sort(candidates, std::ranges::greater(), &Optimum::value);
  const auto is_close = [&](const Optimum* a, const Optimum* b) {
    return a->value - b->value < options.min_separation;
  };
  candidates.erase(std::unique(candidates.begin(), candidates.end(), is_close), candidates.end());
  std::vector<Vector> points(std::min(candidates.size(), options.max_count));
  for (std::size_t k = 0; k < points.size(); ++k) points[k] = candidates[k]->theta;
  return points;
}

}  // namespace rootn
