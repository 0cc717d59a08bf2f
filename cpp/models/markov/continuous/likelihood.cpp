#include "models/markov/continuous/likelihood.hpp"

#include "optimize/initial_points.hpp"
#include "optimize/multistart.hpp"

namespace rootn::hmm {

Optimum search_from_starts(const Contrast& contrast, const FeasibleSet& feasible_set,
                           const RowMatrix& starts, int min_starts) {
  const auto generate = [&](int index) {
    return generate_initial_point(contrast, feasible_set, starts.row(index), 0);
  };
  const MultistartOptions options{.max_starts = int(starts.rows()),
                                  .agreement = {.starts_per_optimum = 3, .min_starts = min_starts}};
  return run_multistart(contrast, feasible_set, {generate},
                        make_newton_solver(contrast, feasible_set), options)
      .best;
}

}  // namespace rootn::hmm
