// Paths of a diffusion with or without jumps, in steps as fine as its coefficients call for.
#pragma once

#include <cstdint>
#include <functional>

#include "base/types.hpp"
#include "formula/tape.hpp"
#include "models/diffusion/steppers.hpp"

namespace rootn::sde {

/// Given the tape's columns for each path that is about to jump, one row of sizes for each: those
/// of its next jump, and of as many later ones as do not depend on the path.
using DrawSizes = std::function<RowMatrix(const RowMatrix&)>;

struct Simulation {
  /// Scalars: the constants. Columns: the m states, time, the covariates, the parameters. Row
  /// outputs: the coefficients of the method; the requested steps per unit of time; the intensity
  /// of jumps; and a number that is finite only within the model's domain.
  ///
  /// For `Method::formula` the columns go on with the step's length, the covariates during it, a
  /// normal number for each noise and the uniform ones. A length of 0 changes no state.
  const Tape& coefficients;
  Method method;
  int min_steps;                     // per interval
  Vector times;                      // (n)
  RowMatrix covariates;              // (n - 1, c)  constant over each interval
  Vector constants;                  // the parameters that all paths share
  RowMatrix parameters;              // (k, p)
  RowMatrix starts;                  // (k, m)
  std::vector<std::uint64_t> seeds;  // (k)
  bool antithetic;                   // odd paths negate their noise
  DrawSizes draw_sizes;              // called on the calling thread only
};

/// Fills `paths`, of shape (k, n, m). Without jumps, a path depends only on its
/// own parameters, start and seed.
///
/// A jump that would leave the domain is drawn again. So is a step, which reflects the path at an
/// edge where the noise does not vanish.
/// A path that explodes, or cannot stay inside, is NaN from then on.
void simulate(const Simulation& simulation, double* paths);

}  // namespace rootn::sde
