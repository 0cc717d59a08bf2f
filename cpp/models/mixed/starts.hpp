// Starts for the common parameters, from likelihoods in which `feasible_set` fixes the effects.
#pragma once

#include <vector>

#include "contrast/contrast.hpp"

namespace rootn::mixed {

/// The best point of each contrast's own search, or NaN. It need not be an isolated maximum, since
/// one group cannot identify the coefficient of a covariate that is constant in it.
RowMatrix search_separately(const std::vector<std::shared_ptr<const Contrast>>& contrasts,
                            const FeasibleSet& feasible_set);

/// The canonical local maxima that Newton's method reaches from the generic initial points, in
/// rows, or NaN. Maxima of equal height can differ much once the effects vary.
RowMatrix list_local_maxima(const Contrast& contrast, const FeasibleSet& feasible_set);

}  // namespace rootn::mixed
