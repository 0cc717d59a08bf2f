// Finds every local maximum of D(theta) = sum_i r_i L_i(theta), with no fixed grid.
//
// Each block of rows interpolates its contribution to D on halves, quarters, ... of the range, as
// fine as its own likelihoods need and only where they matter: about a hundred evaluations per row,
// however widely the rows differ in precision. The polynomials are then added up and searched.
#pragma once

#include "models/empirical_bayes/likelihood.hpp"

namespace rootn::eb {

struct GradientMaximum {
  double theta, D;
};

/// In ascending order of theta. `accuracy` is that of the interpolation.
std::vector<GradientMaximum> find_candidate_atoms(const Likelihood& likelihood,
                                                  const Vector& ratios, double accuracy);

}  // namespace rootn::eb
