// Finds where the posterior has its mass.
#pragma once

#include "posterior/target/density.hpp"

namespace rootn::posterior {

/// A local maximum with its normal approximation.
struct PosteriorMode : Gaussian {
  double log_density;  // the log density at the centre

  double log_mass() const { return log_density + log_volume; }
};

/// The modes that hold any mass, heaviest first; none if the density is 0 wherever it was tried.
/// The search covers the box `window`, whose ends may be infinite. `start` may be empty.
std::vector<PosteriorMode> find_modes(const Density& density, const FeasibleSet& window,
                                      const Vector& start);

/// A point between the mode's centre, for a `barrier_weight` of 1, and the density's mode, for 0.
Vector mode_near(const Density& density, const PosteriorMode& mode, double barrier_weight);

/// Log of the marginal density of coordinate j at `value`, up to a constant, by Laplace's method.
double log_marginal(const Density& density, const PosteriorMode& mode, Index j, double value);

}  // namespace rootn::posterior
