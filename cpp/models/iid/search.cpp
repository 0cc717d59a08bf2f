// The searches for a sample's maximum. If they fail, the generic search runs.
#include <boost/random/splitmix64.hpp>

#include "models/iid/lane_newton.hpp"
#include "models/iid/sample.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"
#include "optimize/regression.hpp"

namespace rootn {

namespace {

struct SampleSearchOptions {
  /// A guess is refined on a subsample first if an evaluation costs more than this, in total and
  /// for each row. Cheaper densities have closed-form estimates, so their guess is already exact.
  double min_cost = 4e5, min_cost_per_row = 30;
  /// Typical for the start of a mixture.
  double evaluations_per_start = 200;
  /// If few of a mixture's starts agree, this multiple of their number are recombined from them,
  /// within a budget of operations.
  double recombination_ratio = 4, recombination_budget = 1e10;
  /// How far a recombined value can lie beyond the two that it interpolates, as a fraction of their
  /// distance.
  double max_extrapolation = 0.25;
};
constexpr SampleSearchOptions kSampleOptions;

/// A start in which each parameter lies around its values in two random rows of `starts`.
Vector recombine_starts(const RowMatrix& starts, const FeasibleSet& feasible_set, int index) {
  boost::random::splitmix64 random(index);
  const auto draw_uniform = [&] { return std::ldexp(random() >> 11, -53); };
  const auto draw_value = [&](Index j) { return starts(Index(draw_uniform() * starts.rows()), j); };
  Vector theta(starts.cols());
  for (Index j = 0; j < theta.size(); ++j) {
    const double a = draw_value(j), b = draw_value(j), margin = kSampleOptions.max_extrapolation;
    const double fraction = draw_uniform() * (1 + 2 * margin) - margin;
    theta[j] = feasible_set.is_scale[j] ? a * std::pow(b / a, fraction) : a + fraction * (b - a);
    if (!(feasible_set.lower[j] < theta[j] && theta[j] < feasible_set.upper[j])) theta[j] = a;
  }
  // Weights from different rows can sum to more than 1, so they then come from one row.
  const Index row = index % starts.rows();
  const Vector slack = feasible_set.compute_slack(theta);
  for (Index i = 0; i < slack.size(); ++i)
    for (Index j = 0; j < theta.size() && slack[i] <= 0; ++j)
      if (feasible_set.A(i, j)) theta[j] = starts(row, j);
  return theta;
}

}  // namespace

Optimum Sample::maximize_from_guess(const FeasibleSet& feasible_set) const {
  Vector start = feasible_set.clamp(guess_parameters());
  if (!start.allFinite() || !feasible_set.contains(start))
    start = generate_initial_point(*this, feasible_set, start, 0);
  if (estimate_evaluation_cost() >
      kSampleOptions.min_cost + kSampleOptions.min_cost_per_row * table_.rows) {
    if (const auto subsample = create_subsample()) {
      const Optimum optimum =
          static_cast<const Sample&>(*subsample).maximize_from_guess(feasible_set);
      // A rare level can be separated in the subsample alone.
      const bool is_usable = optimum.is_converged() && !(optimum.is_limit && program_.predictors);
      if (is_usable && compute_value(optimum.theta) > compute_value(start)) start = optimum.theta;
    }
  }
  return maximize_newton(*this, feasible_set, start);
}

/// Solves from every given start, on the smallest subsample.
SearchResult Sample::search_from_starts(const FeasibleSet& feasible_set) const {
  const LocalSolver solver = make_newton_solver(*this, feasible_set);
  if (const auto subsample = create_subsample()) {
    const auto [best, runs] =
        static_cast<const Sample&>(*subsample).search_from_starts(feasible_set);
    return refine_on_full_data(*this, feasible_set, select_candidates(runs, kSubsampleCandidates),
                               best, solver);
  }
  const auto generate = [&](int index) {
    return generate_initial_point(*this, feasible_set, starts_.row(index).transpose(), 0);
  };
  const int count = starts_.rows();
  MultistartOptions options{.max_starts = count,
                            .batch_size = count,
                            .evaluations_per_start = kSampleOptions.evaluations_per_start};
  SearchResult result = run_multistart(*this, feasible_set, {generate}, solver, options);
  if (count == 1 || !is_inconclusive(result.best)) return result;

  const auto recombine = [&](int index) {
    return generate_initial_point(*this, feasible_set,
                                  recombine_starts(starts_, feasible_set, index), 0);
  };
  options.max_starts = std::min(kSampleOptions.recombination_ratio * count,
                                kSampleOptions.recombination_budget /
                                    options.evaluations_per_start / estimate_evaluation_cost());
  return run_multistart(*this, feasible_set, {recombine}, solver, options, std::move(result.runs));
}

std::optional<Optimum> Sample::maximize_directly(const FeasibleSet& feasible_set,
                                                 const Vector& start) const {
  if (program_.regression && !program_.is_unimodal && start.size()) {
    Optimum optimum =
        RegressionSearch(*this, feasible_set, *program_.regression, table_).search_from(start);
    if (!optimum.is_converged() || optimum.is_limit) return std::nullopt;
    return canonicalize_maximum(*this, feasible_set, std::move(optimum));
  }
  const Lane lane{&table_, 0, table_.rows, nullptr, start.size() ? start.data() : nullptr};
  Estimate estimate;
  maximize_in_lanes(program_, feasible_set, {&lane, 1}, {&estimate, 1});
  if (!estimate.optimum.is_converged()) return std::nullopt;
  return std::move(estimate.optimum);
}

std::optional<Optimum> Sample::search_optimum(const FeasibleSet& feasible_set) const {
  if (program_.regression) {
    Optimum optimum = program_.is_unimodal ? maximize_from_guess(feasible_set) : Optimum();
    if (optimum.is_converged() && !optimum.is_limit) return optimum;
    return RegressionSearch(*this, feasible_set, *program_.regression, table_).search_globally();
  }
  if (!starts_.rows() && !program_.is_unimodal) return std::nullopt;
  Optimum optimum =
      starts_.rows() ? search_from_starts(feasible_set).best : maximize_from_guess(feasible_set);
  // Where only coefficients diverge, further starts of a wide regression find the same supremum.
  const bool is_separated = program_.predictors && !starts_.rows() &&
                            !(feasible_set.has_limit && feasible_set.is_scale).any() &&
                            (optimum.is_limit || optimum.status == Status::at_infinity);
  if (is_separated) return optimum;
  if (!optimum.is_converged() || (optimum.is_limit && !starts_.rows())) return std::nullopt;
  return optimum;
}

}  // namespace rootn
