// The transitions of a continuous-time chain, and what is recorded of them.
#pragma once

namespace rootn::hmm {

/// A transition with a rate.
struct Edge {
  int from, to;
  bool is_exact;     // whether every entry into `to` is recorded at its time
  bool is_excluded;  // whether a monitored step rules it out, since it would have been recorded
};

/// What is known about the entries into exact states during a step.
enum class StepKind {
  unmonitored,  // nothing
  monitored,    // there were none
  entry,        // the only one ends the step, so its value is a density: exp(Q dt) Q
};

}  // namespace rootn::hmm
