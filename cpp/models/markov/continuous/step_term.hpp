// The transitions of a continuous-time chain over irregular steps: exp(Q dt), where the rates in Q
// may differ by row.
#pragma once

#include "models/markov/chain/chain.hpp"
#include "models/markov/continuous/edge.hpp"

namespace rootn::hmm {

/// One row for each row of the term.
struct StepTable {
  Vector durations;
  Vector kinds;    // StepKind
  Matrix sources;  // (rows, any) the states in which the step can begin, padded with -1
};

/// The outputs are the `entries`, which are 0 out of a state that is not a source. `rates` has an
/// output for each edge, and either one row or those of the table. `codes`, if given, must outlive
/// the term.
std::shared_ptr<Term> create_step_term(int state_count, std::vector<Edge> edges,
                                       std::vector<Entry> entries,
                                       std::shared_ptr<const Term> rates, StepTable steps,
                                       const double* codes);

}  // namespace rootn::hmm
