// Starts for the nonlinear parameters of a regression, from the formula's structure and the data.
#pragma once

#include "optimize/multistart.hpp"
#include "optimize/projection.hpp"

namespace rootn {

/// Each start is the best of several random draws. It is new, or it is the best run so far with one
/// term of the mean drawn again. The draws scale with the units of the data, and of the parameters.
///
/// The entries of `given` that are not NaN replace the draws. The references must outlive the
/// result.
StartGenerator create_regression_starts(const RegressionProgram& program, const Table& table,
                                        const ProjectedLeastSquares& least_squares, Vector given);

}  // namespace rootn
