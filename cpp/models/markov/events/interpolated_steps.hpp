// The steps of an event chain, interpolated in the length of the gap.
//
// A step is a smooth function of that length, so on each octave it follows from its values at a few
// Chebyshev nodes. Interpolation is linear in those values, so it serves their derivatives too.
#pragma once

#include <functional>

#include "models/markov/chain/term.hpp"
#include "models/markov/events/process.hpp"

namespace rootn::hmm {

/// Screening steps have a relative error of about 1e-4, and serve only to compare starts.
enum class StepAccuracy { exact, screening };

using StepsFactory = std::function<std::shared_ptr<const Term>(Gaps)>;

/// Returns `exact_steps` itself unless the gaps are many more than the nodes.
std::shared_ptr<const Term> interpolate_steps(std::shared_ptr<const Term> exact_steps,
                                              const Gaps& gaps, const StepsFactory& create_steps,
                                              StepAccuracy accuracy);

}  // namespace rootn::hmm
