#include "optimize/regression.hpp"

#include <algorithm>

#include "contrast/subsample.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"
#include "optimize/regression_starts.hpp"

namespace rootn {
namespace {

struct RegressionSearchOptions {
  /// A quarter of the stall limit applies if all starts agree, and all of it if under a quarter do.
  MultistartOptions multistart{
      .batch_size = 4,
      .evaluations_per_start = 200,
      .stall = {.min_limit = 4, .min_fraction = 0.25, .disagreement_weight = 1}};
  /// The stall limit is this multiple of the number of nonlinear parameters, since each multiplies
  /// the local maxima.
  double starts_per_parameter = 16;
  /// The operations that the starts without improvement may cost: about half a second.
  double max_stall_cost = 3e9;
  /// A start takes hundreds of evaluations, so the search uses few rows.
  SubsampleOptions subsample{.min_rows = 1024, .min_reduction = 2, .max_reduction = 256};
  /// The least-squares fits to refine if the likelihood may rank them differently. Runs that
  /// approach one limit stop at slightly different values.
  CandidateOptions candidates{.min_separation = 0.01, .max_count = 4, .includes_unconverged = true};
  /// A start is in the basin of the maximum if its H is this close, for each parameter.
  double max_basin_increase = 5;
  /// Two solvers agree if their H is this close, even if one has not converged.
  double max_agreement_gap = 0.1;
};
constexpr RegressionSearchOptions kRegressionOptions;

/// Whether the optimum is verified, and at least half of the starts reached it.
bool is_consensus(const Optimum& optimum) {
  return optimum.is_converged() && 2 * optimum.agreeing_count >= optimum.start_count;
}

/// A bound on the rounding error of H at a maximum. It matters if the residuals are tiny.
double estimate_noise(const Optimum& optimum) {
  return optimum.is_converged() ? 10 * estimate_resolution(optimum.theta, optimum.hessian) : 0;
}

}  // namespace

Optimum RegressionSearch::search_globally() const {
  Optimum optimum = solve_in_stages(Vector::Constant(contrast_.size(), kNaN));
  if (program_.is_exact && is_consensus(optimum)) return optimum;
  return select_higher(std::move(optimum), search_generic(contrast_, feasible_set_));
}

Optimum RegressionSearch::search_from(const Vector& start) const {
  const Vector point = generate_initial_point(contrast_, feasible_set_, start, 0);
  Optimum optimum = maximize_newton(contrast_, feasible_set_, point);
  // From a distant or incomplete start, either solver can end at a poor local maximum.
  const auto is_given = [&](Index j) { return !std::isnan(start[j]); };
  const bool has_nonlinear =
      std::ranges::all_of(program_.rules, is_given, &StartRule::parameter_index);
  if (optimum.is_converged() && has_nonlinear &&
      (!is_cheap(contrast_) || optimum.value - contrast_.compute_value(point) <
                                   kRegressionOptions.max_basin_increase * contrast_.size()))
    return optimum;
  Optimum projected = solve_in_stages(start);
  // A complete start that leads the two solvers to different results does not select a maximum.
  const bool is_ambiguous =
      has_nonlinear && std::ranges::all_of(program_.linear_indices, is_given) &&
      std::abs(optimum.value - projected.value) > kRegressionOptions.max_agreement_gap;
  optimum = select_higher(std::move(optimum), std::move(projected));
  return is_ambiguous ? select_higher(std::move(optimum), search_globally()) : optimum;
}

Optimum RegressionSearch::solve_in_stages(const Vector& start) const {
  const std::vector<Index> indices =
      choose_subsample_rows(table_.rows, contrast_.size(), kRegressionOptions.subsample);
  if (indices.empty()) return solve_on_rows(start, table_);
  Matrix storage(indices.size(), table_.columns.size());
  Table subsample{{}, storage.rows()};
  for (Index j = 0; j < storage.cols(); ++j) {
    for (Index i = 0; i < storage.rows(); ++i) storage(i, j) = table_.columns[j][indices[i]];
    subsample.columns.push_back(storage.col(j).data());
  }
  Optimum optimum = solve_on_rows(start, subsample);
  if (is_consensus(optimum)) return optimum;
  // A subsample can miss a narrow feature. With very many rows only a local solve is affordable.
  if (is_cheap(contrast_)) return select_higher(std::move(optimum), solve_on_rows(start, table_));
  if (optimum.is_converged() || !optimum.theta.size()) return optimum;
  return select_higher(optimum, solve_on_rows(optimum.theta, table_));
}

Optimum RegressionSearch::solve_on_rows(const Vector& start, const Table& rows) const {
  const ProjectedLeastSquares least_squares(program_, rows, feasible_set_);
  const Vector given = least_squares.extract_nonlinear(start);
  MultistartOptions options = kRegressionOptions.multistart;
  if (!given.hasNaN()) options.max_starts = 1;
  options.stall.limit = kRegressionOptions.starts_per_parameter * given.array().isNaN().count();
  options.stall.max_limit = kRegressionOptions.max_stall_cost / options.evaluations_per_start /
                            least_squares.estimate_evaluation_cost();
  const auto solve = [&](const Vector& beta, double pruning_threshold) {
    Optimum run =
        maximize_newton(least_squares, least_squares.get_feasible_set(), beta, pruning_threshold);
    // An exact fit is a candidate like any other.
    if (run.status == Status::unbounded) run.status = Status::stalled;
    return run;
  };
  const auto [best, runs] = run_multistart(
      least_squares, least_squares.get_feasible_set(),
      create_regression_starts(program_, rows, least_squares, given), {solve}, options);

  CandidateOptions candidates = kRegressionOptions.candidates;
  if (program_.is_exact) candidates.max_gap = kSubsampleCandidates.max_gap;
  if (program_.is_exact && rows.rows == table_.rows) candidates.max_count = 1;
  Optimum result;
  for (const Vector& beta : select_candidates(runs, candidates)) {
    const Vector theta =
        generate_initial_point(contrast_, feasible_set_, least_squares.solve_linear(beta), 0);
    if (!feasible_set_.contains(theta)) continue;
    Optimum refined = maximize_newton(contrast_, feasible_set_, theta, result.value);
    const Optimum fit{.value = least_squares.compute_value(beta)};
    const double noise = estimate_noise(refined);
    refined.start_count = runs.size();
    refined.agreeing_count = std::ranges::count_if(runs, [&](const Optimum& run) {
      return is_same_optimum(run, fit) || std::abs(run.value - fit.value) < noise;
    });
    result = select_higher(std::move(result), std::move(refined));
  }
  return result;
}

/// As in `select_best`, a limit above a maximum wins. A sum of squares has no spurious values, so
/// if the likelihood is one, any higher point shows that a maximum is not the estimate.
Optimum RegressionSearch::select_higher(Optimum first, Optimum second) const {
  if (!std::isfinite(first.value)) return second;
  if (first.is_converged() == second.is_converged())
    return second.value > first.value && !is_same_optimum(first, second) ? second : first;
  const Optimum &maximum = first.is_converged() ? first : second,
                &failure = first.is_converged() ? second : first;
  const bool is_higher =
      !is_same_optimum(maximum, failure) && failure.value > maximum.value + estimate_noise(maximum);
  const bool is_limit = failure.status == Status::at_infinity || failure.status == Status::singular;
  return is_higher && (is_limit || program_.is_exact) ? failure : maximum;
}

}  // namespace rootn
