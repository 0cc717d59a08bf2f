// Many integrals or quantiles. `scalars` has one row for all, or one for each.
#pragma once

#include "distributions/integrator.hpp"

namespace rootn {

/// One row for each interval: its log-probability, the error, and the means.
RowMatrix compute_integrals(const Integrand& integrand, const RowMatrix& scalars,
                            const Vector& lower, const Vector& upper);

/// The levels lie in [0, 1].
Vector compute_quantiles(const Integrand& integrand, const RowMatrix& scalars,
                         const Vector& levels);

}  // namespace rootn
