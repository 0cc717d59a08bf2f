// Polynomials that stand in for a costly log density: one around each mode.
#pragma once

#include <functional>

#include "posterior/target/gaussian.hpp"

namespace rootn::posterior {

struct Surrogate {
  /// The log density. Lists the rows that lie beyond the trust radius and may yet matter.
  Column values(const Matrix& points, std::vector<Index>& uncertain) const;

  /// Bounds the errors in the posterior means of f, by the errors that the check found.
  Vector error_in(const std::function<Matrix(const Matrix&)>& f) const;

  /// The root mean square relative error of the density, with extra weight on the tails.
  double relative_error = kInfinity;

  struct Patch {
    Vector origins;  // it takes log(theta - origin) where that is not NaN
    Gaussian frame;  // which whitens those coordinates
    int degree;
    double level;
    Vector coefficients;  // in the order in which Horner's rule reads them

    Matrix coordinates(const Matrix& points) const;
    Column polynomial(const Matrix& white) const;
  };

  std::vector<Patch> patches;
  Matrix validation_points;
  Column squared_errors;
  double min_log_density,
      trust_radius;  // the log density that no longer matters, and the radius of trust
};

}  // namespace rootn::posterior
