// The prior of greatest likelihood, by the constrained Newton method (Wang 2007): add the local
// maxima of D as atoms, take a non-negative least-squares step in the weights, drop empty atoms.
#pragma once

#include "models/empirical_bayes/marginal_likelihood.hpp"

namespace rootn::eb {

struct Solution {
  Atoms prior;
  double loglik;   // the mean over rows
  double gap;      // max D - 1: no prior has a mean log-likelihood higher by log(1 + gap)
  Index clusters;  // atoms, counting as one those that straddle a maximum of D
};

/// Stops when the gap is under `tolerance`, when it no longer falls, or when it is known on which
/// side of `target_loglik` the maximum lies (NaN for no goal). `start` may be empty.
Solution maximize_likelihood(const Likelihood& likelihood, Atoms start, double tolerance,
                             double target_loglik);

/// Merges atoms that straddle one maximum of D, then runs Newton's method on positions and weights
/// together. Returns the solution unchanged unless that leaves the gap as small, or within
/// tolerance.
Solution polish(const Likelihood& likelihood, const Solution& solution, double tolerance);

}  // namespace rootn::eb
