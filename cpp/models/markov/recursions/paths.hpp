// Paths of the hidden chain: the likeliest, and random ones.
#pragma once

#include <cstdint>

#include "models/markov/chain/evaluated_chain.hpp"

namespace rootn::hmm {

/// Writes the likeliest state of each row jointly. False if the data are impossible.
bool viterbi(const EvaluatedChain& at, std::int64_t* path);

/// Writes `count` paths, each (rows), from their distribution given the data, or from the chain
/// alone. Each takes a uniform number for each row.
void sample_paths(const EvaluatedChain& at, bool given_data, const double* uniforms, Index count,
                  std::int64_t* paths);

}  // namespace rootn::hmm
