// Wald intervals on the scale of each parameter's link, and the check that they are accurate.
#pragma once

#include "intervals/profile.hpp"

namespace rootn {

/// An estimate with no variance gets its whole range.
std::pair<double, double> compute_transformed_wald(const Link& link, double estimate,
                                                   double variance, double z);

/// Whether H is nearly quadratic in the links, up to the 95% endpoints of every parameter.
bool is_nearly_quadratic(const Contrast& contrast, const FeasibleSet& feasible_set,
                         const Maximum& maximum);

}  // namespace rootn
