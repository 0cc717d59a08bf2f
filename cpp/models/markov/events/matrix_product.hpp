// The likelihood of events as one product of small matrices, which stay in registers.
#pragma once

#include <optional>

#include "models/markov/chain/chain.hpp"

namespace rootn::hmm {

/// H of an `event_chain`. None if it has over four states, or doubles lose their range.
std::optional<double> multiply_steps(const Chain& chain, const Vector& theta);

}  // namespace rootn::hmm
