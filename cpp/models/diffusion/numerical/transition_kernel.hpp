// The transition probabilities of dX = a(X) dt + b(X) dW between the nodes of a grid.
//
// In z = integral of dx / b the noise is 1, and the drift is m = a / b - b' / 2. With A = integral
// of m dz and V = (m^2 + dm/dz) / 2, Girsanov's theorem gives the transition density
//
//     p(z, z'; h) = Normal(z' - z; h) exp(A(z') - A(z)) E exp(-integral of V dt),
//
// where the expectation is over a Brownian bridge. For a short substep, Chin's factorisation gives
// it to fourth order: Simpson's rule in time, with V + (substep dV/dz)^2 / 48 at the midpoint.
// Squaring that matrix doubles the step. Each product is a trapezoidal rule over a Gaussian, whose
// error decreases faster than any power of the spacing. All terms are positive, so far tails keep
// their relative accuracy. Paths that leave the grid are lost.
#pragma once

#include "models/diffusion/numerical/band_matrix.hpp"
#include "models/diffusion/numerical/state_grid.hpp"

namespace rootn::sde {

class TransitionKernel {
 public:
  /// The largest spacing in z, over the standard deviation of half a substep. The trapezoidal rule
  /// then has a relative error of 2 exp(-(pi / ratio)^2) = 0.6%; at a ratio of 0.8 it has 4e-7.
  static constexpr double kMaxSpacingRatio = 1.3;

  /// Unless `is_smooth`, V comes from differences of A, which allows for a discontinuous drift.
  TransitionKernel(const StateGrid& grid, const Vector& theta, bool is_smooth);

  /// z at each node.
  const Vector& get_coordinates() const { return z_; }

  /// Each node's quadrature weight in z. A probability over it is a density in z.
  const Vector& get_weights() const { return weights_; }

  /// The shortest substep that the grid resolves under these parameters.
  double get_min_substep() const { return min_substep_; }

  /// The probabilities of moves by at most `half_width` nodes, in 2^squaring_count substeps.
  BandMatrix compute_probabilities(double step, int squaring_count, Index half_width) const;

  /// log p(z_i, z_j; step) - log Normal(z_j - z_i; step), by the trapezoidal rule in time. It needs
  /// no intermediate nodes, and so suits steps that are too short for the grid.
  double approximate_log_ratio(Index i, Index j, double step) const {
    return A_[j] - A_[i] - step * (V_[i] + V_[j]) / 2;
  }

 private:
  double spacing_, min_substep_;
  Vector z_, weights_, A_, V_, squared_force_;  // the last is (dV/dz)^2
};

}  // namespace rootn::sde
