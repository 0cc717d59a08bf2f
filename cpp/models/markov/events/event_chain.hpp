// A Markov-modulated Poisson process as a hidden chain with one row for each event.
#pragma once

#include "models/markov/chain/chain.hpp"
#include "models/markov/events/interpolated_steps.hpp"

namespace rootn::hmm {

/// The state of row k is that at the start of its gap. The step out of it is e^{(Q - Lambda) x},
/// times Lambda if an event follows; its emission is a scale that keeps that in range.
std::shared_ptr<const Chain> event_chain(const Process& process, Gaps gaps,
                                         StepAccuracy accuracy = StepAccuracy::exact);

}  // namespace rootn::hmm
