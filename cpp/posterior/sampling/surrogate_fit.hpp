// Fits a polynomial surrogate to the log density, and validates it.
#pragma once

#include <optional>

#include "posterior/sampling/proposal_mixture.hpp"

namespace rootn::posterior {

/// Fits polynomials of rising degree until their relative error at fresh points is below
/// `accuracy`. Nothing, if that would take longer than the `points` exact values that it could
/// save.
std::optional<Surrogate> fit_surrogate(const Density& density, const ProposalMixture& mixture,
                                       double accuracy, double points);

/// Exact values at points that no fit has used.
Sample draw_validation_sample(const Density& density, const ProposalMixture& mixture);

/// Measures `relative_error` on the sample, and returns it.
double validate_surrogate(Surrogate& surrogate, const Density& density, const Sample& sample);

}  // namespace rootn::posterior
