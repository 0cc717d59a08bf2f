// The Bayes-type estimate of one block, with its integration error and a digest of the posterior.
#pragma once

#include <string>

#include "contrast/contrast.hpp"
#include "posterior/risk/loss.hpp"

namespace rootn::posterior {

struct Problem {
  std::shared_ptr<const Contrast> contrast;
  std::shared_ptr<const Prior> prior;
  FeasibleSet feasible_set;  // (p)  it fixes the parameters of other blocks
  FeasibleSet window;        // (p)  where to look for modes
  Vector start;              // (p)  or empty
};

struct Request {
  std::shared_ptr<const Loss> loss;
  Matrix scale, inverse_scale;  // A and its inverse; empty for the posterior's standard deviations
  double log_det_scale;
  double tolerance;  // in those standard deviations
  Index draws;
};

struct Solution {
  std::string status;  // "ok", "no_prior_mass", "no_mass", "improper", "infinite_risk" or "budget"
  Flags failed_parameter_mask;
  Vector estimate, error;
  Vector mean, sd;                // NaN and infinity where they do not exist
  Vector unit;                    // the sd, or where that is infinite a spread from the quartiles
  std::vector<Matrix> marginals;  // (2, knots)  values, and the distribution function there
  Matrix draws;
  double log_mass = kNaN;
  std::string method;
  Index evaluations = 0;
  bool folded = false;  // the posterior was cut down to its canonical points
};

Solution solve(const Problem& problem, const Request& request);

/// The log of the prior's integral over the canonical points of the feasible set; NaN if it
/// diverges.
double log_prior_mass(const Problem& problem, double tolerance);

}  // namespace rootn::posterior
