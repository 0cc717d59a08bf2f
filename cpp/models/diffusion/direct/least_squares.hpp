// The direct maximum of a contrast that is a weighted regression after a change of parameters.
//
// A row's error r = y + b'f is normal with variance w exp(g'z + l), for columns y, f, w and a
// centred z. Given b and g, exp(l) is the mean of Q = sum r^2 / (w exp(g'z)), so H is highest where
// Q is lowest. Without g, that is one linear solve. The natural parameters (b, g, l) determine
// theta, and lack l if the variance is known.
#pragma once

#include "contrast/feasible_set.hpp"
#include "models/diffusion/direct/paths.hpp"

namespace rootn::sde {

/// `prepare` gives the means of z. The other tapes take p numbers, the constants and those means.
struct LeastSquaresProgram {
  Tape prepare;
  Tape columns;     // those of `RegressionRows`
  Tape parameters;  // of the natural parameters: theta, in canonical form
  Tape expansion;   // of theta: the natural parameters, their Jacobian by rows, and the rest of H
  int linear_count, exponent_count;  // the sizes of b and g
};

/// One row for each data set, with the matrices flattened. Only the solved rows are valid.
struct LeastSquaresResults {
  Flags is_solved;
  Vector values;
  RowMatrix thetas, hessians, inverses, sandwiches;
};

/// A data set is solved if its maximum is interior, well determined and clearly the only one.
LeastSquaresResults solve_least_squares(const LeastSquaresProgram& program,
                                        std::span<const double> constants, const Segments& segments,
                                        const FeasibleSet& feasible_set);

}  // namespace rootn::sde
