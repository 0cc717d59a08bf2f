// Sums over the rows under a prior of atoms: the log-likelihood and its derivatives.
//
// With f_i = sum_j w_j L_i(theta_j), the mean log-likelihood is sum_i c_i log f_i, and
// D(theta) = sum_i c_i L_i(theta) / f_i is its directional derivative towards an atom at theta.
#pragma once

#include "models/empirical_bayes/likelihood.hpp"
#include "numerics/skyline_matrix.hpp"

namespace rootn::eb {

struct Atoms {
  Vector theta;  // ascending
  Vector w;
};

struct Marginal {
  double loglik;  // the mean; -infinity if some row is impossible
  Vector ratios;  // c_i / f_i
  Vector D;       // at each atom
};

Marginal marginal(const Likelihood& likelihood, const Atoms& prior);

Vector evaluate_gradient_function(const Likelihood& likelihood, const Vector& ratios,
                                  const Vector& theta);

/// Of loglik - sum(w), which has the same maximum and needs no constraint on the sum.
struct Curvature {
  Vector gradient;
  SkylineMatrix information;
};

/// In the weights, or, if `with_positions`, in w_0, theta_0, w_1, theta_1, ...
Curvature curvature(const Likelihood& likelihood, const Atoms& prior, const Vector& ratios,
                    bool with_positions);

}  // namespace rootn::eb
