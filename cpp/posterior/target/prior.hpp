// The log prior density: a formula, plus one tabulated function for each of some parameters.
#pragma once

#include <optional>

#include "formula/tape.hpp"
#include "posterior/target/gaussian.hpp"

namespace rootn::posterior {

/// A piecewise polynomial in one parameter; -infinity beyond its edges.
struct LogDensityTable {
  Index parameter;
  Vector edges;            // (pieces + 1)
  RowMatrix coefficients;  // (pieces, degree + 1)  ascending powers of a variable in [-1, 1]

  struct Jet {
    double value, derivative, curvature;
  };
  Jet at(double x) const;
};

struct Prior {
  std::vector<LogDensityTable> tables;
  std::optional<Tape> by_row;       // columns theta -> the formula
  std::optional<Tape> derivatives;  // scalars theta -> its value, gradient and lower Hessian

  Column values(const Matrix& thetas) const;

  /// Adds its derivatives to those given, and returns its value.
  double add_derivatives(const Vector& theta, Vector& gradient, Matrix& hessian) const;
};

/// The row outputs of a tape whose columns are those of `points`.
Matrix evaluate_rows(const Tape& tape, const Matrix& points, double scalar = 0);

}  // namespace rootn::posterior
