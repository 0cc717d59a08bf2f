// A way to take expectations under the posterior, which knows its own error.
#pragma once

#include <functional>

#include "posterior/sampling/marginal.hpp"

namespace rootn::posterior {

/// Maps (n, d) points to (n, m) values.
using Integrand = std::function<Matrix(const Matrix& points)>;

struct Integral {
  Vector value;  // (m)
  Matrix noise;  // (m, k)  the error of a'value is at most about |a'noise|
  Vector size;   // (m)     the integral of the absolute value
  double log_mass = 0, log_mass_error = 0;  // of the density that the values were divided by

  /// The errors of M value.
  Vector errors(const Matrix& M) const {
    return transform_rows(M, noise.transpose()).rowwise().norm();
  }
};

class PosteriorIntegrator {
 public:
  virtual ~PosteriorIntegrator() = default;

  /// `f` may have a kink or a jump wherever a coordinate equals that of `kink`, if that is given.
  virtual Integral expect(const Integrand& f, const Vector& kink = {}) const = 0;

  virtual Marginal marginal(Index j) const = 0;

  /// Aims to divide its errors by `factor`. False if the budget allows no more.
  virtual bool refine(double factor) = 0;
};

/// Independent estimates from which an error is judged, and how many of their standard errors it
/// is.
inline constexpr int kReplicates = 16;
inline constexpr double kStandardErrors = 3.5;

/// The noise of the mean of the replicates in the columns.
inline Matrix estimate_noise(const Matrix& replicates) {
  const Vector mean = replicates.rowwise().mean();
  return (replicates.colwise() - mean) *
         (kStandardErrors / std::sqrt(kReplicates * (kReplicates - 1.0)));
}

/// How many times more Sobol points divide an error by `factor`: 2, 4 or 8.
inline Index choose_growth_factor(double factor) { return factor > 5 ? 8 : factor > 2 ? 4 : 2; }

}  // namespace rootn::posterior
