// Compares and ranks the results of local solves.
#pragma once

#include <vector>

#include "contrast/optimum.hpp"

namespace rootn {

/// Whether two runs reached the same optimum: H agrees to within the accuracy of Newton's method.
/// Their parameters are not compared, since a symmetry of the model can map one onto the other.
bool is_same_optimum(const Optimum& a, const Optimum& b);

/// The run to report, with the counts of starts filled in. `no_start` if there are no runs.
///
/// The highest verified maximum wins, and of equal ones the first. Degenerate runs are ignored if
/// there is one. A run that approaches a limit above it wins instead, since it shows that the
/// supremum is not attained.
Optimum select_best(const std::vector<Optimum>& runs);

/// Which runs serve as starts for further work.
struct CandidateOptions {
  /// Of runs whose values of H are closer than this, only the highest is kept. It makes the
  /// candidates diverse, and removes the copies of an optimum that an approximate solver leaves.
  double min_separation = 0;
  /// The maximum distance in H below the best run.
  double max_gap = kInfinity;
  std::size_t max_count = -1;
  /// Whether runs that did not converge qualify, unless they are degenerate.
  bool includes_unconverged = false;
};

/// The parameters of runs at different optima, highest first.
std::vector<Vector> select_candidates(const std::vector<Optimum>& runs,
                                      const CandidateOptions& options);

}  // namespace rootn
