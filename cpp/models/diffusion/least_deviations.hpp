// The kernels of the Ornstein-Uhlenbeck process with heavy-tailed noise.
#pragma once

#include "base/types.hpp"

namespace rootn::sde {

/// (level, rate) that minimise  sum w |dx - (level - rate x) (1 - exp(-rate h)) / rate|,  or NaN if
/// no finite rate does. x must vary. Equal bounds fix a parameter.
Eigen::Vector2d least_deviations(const Vector& x, const Vector& dx, const Vector& h,
                                 const Vector& w, const Eigen::Vector2d& lower,
                                 const Eigen::Vector2d& upper);

/// Replaces each column after the first by  decay * the one before + itself.
void autoregress(const RowMatrix& decays,        // (k, n - 1)
                 Eigen::Ref<RowMatrix> values);  // (k, n)

}  // namespace rootn::sde
