#include "models/state_space/kalman/contrast.hpp"

#include "base/linear_algebra.hpp"
#include "models/state_space/kalman/discretization.hpp"
#include "models/state_space/kalman/likelihood.hpp"
#include "optimize/bfgs.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"

namespace rootn::kalman {
namespace {

struct KalmanSearchOptions {
  /// Several states with rates have more local maxima, in which one is unused or acts as noise.
  int min_starts = 3, min_starts_for_several_states = 6, max_starts = 24;
  /// The number of starts is at most this budget over the cost of an evaluation, but at least 2.
  double start_budget = 1e8;
  /// With more parameters, gradients approach a maximum faster than Hessians do.
  Index max_newton_size = 12;
  /// BFGS stops up to this far below its maximum.
  double polish_margin = 2;
  /// The subsample is the first rows: this fraction of them, and at least that many.
  Index subsample_reduction = 12, min_subsample_rows = 2000, min_rows_per_parameter = 300;
  /// Two points have the same distribution if H differs by less than this fraction of its size.
  double symmetry_tolerance = 1e-11;
};
constexpr KalmanSearchOptions kSearchOptions;

}  // namespace

double KalmanContrast::estimate_evaluation_cost() const {
  return estimate_filter_cost(program_, data_);
}

double KalmanContrast::compute_value(const Vector& theta) const {
  return compute_log_likelihood(evaluate_system(theta));
}

double KalmanContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  return differentiate_log_likelihood(evaluate_system(theta, true), gradient);
}

double KalmanContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                       Matrix& hessian) const {
  return differentiate_log_likelihood(evaluate_system(theta, true), gradient, hessian);
}

Matrix KalmanContrast::compute_scores(const Vector& theta) const {
  return compute_row_scores(evaluate_system(theta, true));
}

Vector KalmanContrast::guess_parameters() const {
  if (!starts_.rows()) return Contrast::guess_parameters();
  Vector guess = starts_.row(0);
  for (const int j : program_.location_parameters) guess[j] = kNaN;
  return guess;
}

std::optional<Optimum> KalmanContrast::search_optimum(const FeasibleSet& feasible_set) const {
  if (!starts_.rows()) return std::nullopt;
  return search_subsamples(feasible_set).best;
}

/// Besides the program's symmetries, a single sign can be arbitrary: that of a moving average term.
Vector KalmanContrast::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  Vector result = theta;
  const auto flip_signs = [&](const SignSymmetry& indices) {
    Vector flipped = result;
    for (const int j : indices) flipped[j] = -flipped[j];
    return flipped;
  };
  for (const SignSymmetry& symmetry : program_.symmetries)
    if (result[symmetry[0]] < 0 && feasible_set.contains(flip_signs(symmetry)))
      result = flip_signs(symmetry);
  std::optional<double> value;
  for (const Term& term : program_.constant.first_derivatives) {
    const bool is_loading = program_.layout.z <= term.entry && term.entry < program_.layout.o;
    if (!is_loading || program_.layout.d > 1 || !(result[term.i] < 0)) continue;
    if (!value) value = compute_value(result);
    const Vector flipped = flip_signs({term.i});
    if (std::abs(compute_feasible_value(*this, feasible_set, flipped) - *value) <
        kSearchOptions.symmetry_tolerance * (std::abs(*value) + data_.get_row_count()))
      result = flipped;
  }
  return result;
}

SearchResult KalmanContrast::search_subsamples(const FeasibleSet& feasible_set) const {
  const Index n = data_.get_row_count();
  const Index count =
      std::max({n / kSearchOptions.subsample_reduction, kSearchOptions.min_subsample_rows,
                kSearchOptions.min_rows_per_parameter * size()});
  if (3 * count > n) return search_from_starts(feasible_set);
  const KalmanContrast subsample(
      program_,
      {program_, data_.values.topRows(count), data_.steps.head(count), data_.inputs.topRows(count)},
      starts_);
  const auto [best, runs] = subsample.search_subsamples(feasible_set);
  if (best.is_converged()) {
    SearchResult result =
        refine_on_full_data(*this, feasible_set, select_candidates(runs, kSubsampleCandidates),
                            best, make_solver(feasible_set));
    // A component that is absent at a maximum on a bound may only have been too weak to find.
    if (result.best.is_converged() && !feasible_set.find_bounds_reached(result.best.theta).any())
      return result;
    for (Optimum& run : search_from_starts(feasible_set).runs)
      result.runs.push_back(std::move(run));
    result.best = select_best(result.runs);
    return result;
  }
  return search_from_starts(feasible_set);
}

SearchResult KalmanContrast::search_from_starts(const FeasibleSet& feasible_set) const {
  const double affordable_count = kSearchOptions.start_budget / estimate_evaluation_cost();
  const MultistartOptions options{
      .max_starts = int(std::clamp<double>(affordable_count, 2, kSearchOptions.max_starts)),
      .polish = {.margin =
                     size() > kSearchOptions.max_newton_size ? kSearchOptions.polish_margin : 0},
      .agreement = {.starts_per_optimum = 3,
                    .min_starts = program_.layout.m > 1 && program_.feedback != Feedback::none
                                      ? kSearchOptions.min_starts_for_several_states
                                      : kSearchOptions.min_starts}};
  return run_multistart(*this, feasible_set,
                        {[&](int index) { return generate_start(feasible_set, index); }},
                        make_solver(feasible_set), options);
}

LocalSolver KalmanContrast::make_solver(const FeasibleSet& feasible_set) const {
  return {[&](const Vector& start, double pruning_threshold) {
    Optimum run = size() > kSearchOptions.max_newton_size
                      ? maximize_bfgs(*this, feasible_set, start, pruning_threshold)
                      : maximize_newton(*this, feasible_set, start, pruning_threshold);
    if (std::isfinite(run.value) && is_aliased(run.theta)) run.status = Status::degenerate;
    return run;
  }};
}

Vector KalmanContrast::generate_start(const FeasibleSet& feasible_set, int index) const {
  Vector guess = starts_.row(index % starts_.rows());
  for (const int j : program_.location_parameters)
    guess[j] = std::clamp(0.0, feasible_set.lower[j], feasible_set.upper[j]);
  // The other guesses are then judged at a good location.
  if (guess.allFinite() && feasible_set.contains(guess))
    guess = solve_locations(feasible_set, guess);
  if (std::isfinite(compute_feasible_value(*this, feasible_set, guess))) return guess;
  for (const int j : program_.location_parameters) guess[j] = kNaN;
  return solve_locations(feasible_set, generate_initial_point(*this, feasible_set, guess, index));
}

/// Generalised least squares, which is one Newton step in the location parameters.
Vector KalmanContrast::solve_locations(const FeasibleSet& feasible_set, const Vector& theta) const {
  const std::vector<int>& indices = program_.location_parameters;
  const Index count = indices.size();
  Vector gradient, slopes(count), result = theta;
  Matrix hessian, information(count, count);
  if (!count || !std::isfinite(compute_hessian(theta, gradient, hessian))) return theta;
  for (Index i = 0; i < count; ++i) {
    slopes[i] = gradient[indices[i]];
    for (Index j = 0; j < count; ++j) information(i, j) = -hessian(indices[i], indices[j]);
  }
  const Cholesky factor(std::move(information));
  if (!(factor.get_min_pivot() > 0)) return theta;
  const Vector step = factor.solve(slopes);
  for (Index i = 0; i < count; ++i) result[indices[i]] += step[i];
  result = feasible_set.clamp(result);
  return feasible_set.contains(result) ? result : theta;
}

/// Whether even steps are too long to tell an estimated frequency from a lower one. All frequencies
/// are under w if [[-w, A], [-A, -w]] is stable, since its eigenvalues are -w +- i eig(A).
bool KalmanContrast::is_aliased(const Vector& theta) const {
  const Layout& layout = program_.layout;
  const int m = layout.m, doubled = 2 * m;
  if (m == 1 || doubled > kMaxStates || data_.distinct_steps.size() != 1 || !data_.max_step)
    return false;
  const System system = evaluate_system(theta);
  std::vector<double> entries(2 * doubled * doubled);
  for (int i = 0; i < doubled; ++i) entries[i * doubled + i] = -EIGEN_PI / data_.max_step;
  for (Index k = 0; k < system.constant_terms.size(); ++k)
    if (const int entry = program_.constant.values[k].entry; entry < layout.B) {
      entries[entry / m * doubled + m + entry % m] = system.constant_terms[k];
      entries[(m + entry / m) * doubled + entry % m] = -system.constant_terms[k];
    }
  bool has_free_coupling = false;
  for (const Term& term : program_.constant.first_derivatives)
    has_free_coupling |= term.entry < layout.B && term.entry / m != term.entry % m;
  if (!has_free_coupling) return false;
  SeriesDiscretization<double, int> dynamics(doubled, kInfinity, true);
  Transition<double, int> limit(doubled);
  dynamics.set_dynamics(entries.data());
  dynamics.compute_stationary(limit);
  return std::isnan(limit.Q[0]);
}

}  // namespace rootn::kalman
