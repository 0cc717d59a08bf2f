#include "models/mixed/starts.hpp"

#include "base/parallel.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"

namespace rootn::mixed {

RowMatrix search_separately(const std::vector<std::shared_ptr<const Contrast>>& contrasts,
                            const FeasibleSet& feasible_set) {
  constexpr double kEvaluationsPerSearch = 1000;  // for the choice of the thread count
  RowMatrix thetas = RowMatrix::Constant(contrasts.size(), feasible_set.size(), kNaN);
  const double cost = kEvaluationsPerSearch * contrasts.at(0)->estimate_evaluation_cost();
  parallel_for(thetas.rows(), thetas.rows() * cost, [&](Index i) {
    const Contrast& contrast = *contrasts[i];
    const std::optional<Optimum> specific = contrast.search_optimum(feasible_set);
    const Optimum optimum = specific ? *specific : search_generic(contrast, feasible_set);
    if (std::isfinite(optimum.value) && !optimum.is_degenerate())
      thetas.row(i) = contrast.canonicalize(optimum.theta, feasible_set);
  });
  return thetas;
}

RowMatrix list_local_maxima(const Contrast& contrast, const FeasibleSet& feasible_set) {
  constexpr int kStartCount = 24;             // as many as the generic search can use
  constexpr double kEvaluationsPerRun = 100;  // for the choice of the thread count
  if (const auto subsample = contrast.create_subsample())
    return list_local_maxima(*subsample, feasible_set);
  const Vector guess = contrast.guess_parameters();
  RowMatrix thetas = RowMatrix::Constant(kStartCount, feasible_set.size(), kNaN);
  const double cost = kStartCount * kEvaluationsPerRun * contrast.estimate_evaluation_cost();
  parallel_for(kStartCount, cost, [&](Index i) {
    const Vector start = generate_initial_point(contrast, feasible_set, guess, i);
    const Optimum optimum = maximize_newton(contrast, feasible_set, start);
    if (optimum.is_converged()) thetas.row(i) = contrast.canonicalize(optimum.theta, feasible_set);
  });
  return thetas;
}

}  // namespace rootn::mixed
