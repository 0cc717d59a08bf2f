// A particle filter whose log-likelihood can be differenced, to check the sigma-point filter.
//
// Each particle has a copy for each of several close values of theta. The copies share their noise.
// After each row the first copy is resampled, and every other becomes the affine image of it that
// has its own weighted mean and covariance. The differences are therefore smooth, and their
// variance does not grow along the path. That keeps only two moments of the filter's derivative,
// but each row's score still has a mean of 0 under the true model, as it does for any perturbation
// of the prediction.
#pragma once

#include <cstdint>

#include "models/state_space/nonlinear/sigma_point_filter.hpp"

namespace rootn::filtering {

struct ParticleOptions {
  Index particle_count;  // whole SIMD packets
  Index substep_factor;  // times the problem's substeps
  std::uint64_t seed;
};

/// Returns (n, copies): the log predictive densities at each row of `thetas`. The sigma-point
/// filter supplies each sequence's first row, and the rows that determine diffuse states.
Matrix run_particle_filter(const SigmaPointProblem& problem, const RowMatrix& thetas,
                           const ParticleOptions& options);

}  // namespace rootn::filtering
