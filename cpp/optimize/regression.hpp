// The search for the maximum of a nonlinear regression's likelihood. Least squares finds the
// candidates, and Newton's method on the likelihood completes and verifies them.
#pragma once

#include "optimize/projection.hpp"

namespace rootn {

class RegressionSearch {
 public:
  /// The arguments must outlive the search. `table` has the rows of `contrast`.
  RegressionSearch(const Contrast& contrast, const FeasibleSet& feasible_set,
                   const RegressionProgram& program, const Table& table)
      : contrast_(contrast), feasible_set_(feasible_set), program_(program), table_(table) {}

  /// The highest optimum of a multistart search.
  Optimum search_globally() const;

  /// The optimum that `start` leads to. The search chooses its entries that are NaN.
  Optimum search_from(const Vector& start) const;

 private:
  /// Solves on a subsample of the rows if there are many, and on all rows if that is doubtful.
  Optimum solve_in_stages(const Vector& start) const;

  /// Newton's method on the likelihood, from the best least-squares fits to `rows`.
  Optimum solve_on_rows(const Vector& start, const Table& rows) const;

  Optimum select_higher(Optimum first, Optimum second) const;

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const RegressionProgram& program_;
  const Table& table_;
};

}  // namespace rootn
