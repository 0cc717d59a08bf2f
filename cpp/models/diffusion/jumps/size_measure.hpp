// The distribution of one jump's effect on an increment, as the nodes of a quadrature rule.
#pragma once

#include "formula/tape.hpp"
#include "numerics/array_math.hpp"

namespace rootn::sde {

struct SizeProgram {
  /// Its last scalar is the fraction of the step that remains after the jump. Scalar outputs: the
  /// factor by which the jump decays in that time, then the sizes at which the density has a peak,
  /// a kink or an end. The row output is the log-density of the column of sizes.
  Tape tape;
  bool is_discrete;
  Vector fractions, fraction_weights;  // a quadrature rule on (0, 1)
};

struct SizeMeasure {
  Column sizes, log_masses;
};

/// Returns the part of the distribution within (-limit, limit). The rule is accurate for integrands
/// that a grid of this spacing resolves. The last of `scalars` is ignored.
SizeMeasure discretize_sizes(const SizeProgram& program, const Vector& scalars, double limit,
                             double spacing);

/// Multiplies the masses by exp(tilt * size), normalises them, and returns the log of their sum.
double tilt_measure(SizeMeasure& measure, double tilt);

/// The tilt that gives normal noise plus a Poisson number of jumps this mean.
double find_saddlepoint(const SizeMeasure& measure, double mean, double variance,
                        double expected_count);

}  // namespace rootn::sde
