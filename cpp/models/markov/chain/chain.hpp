// A hidden Markov model with its data. The likelihood of a sequence is
//
//   delta' B_1 P_1 B_2 P_2 ... B_T P_T 1,
//
// where B_t holds the densities of row t and P_t is the step out of it. P_t need not be stochastic.
#pragma once

#include "models/markov/chain/segments.hpp"
#include "models/markov/chain/term.hpp"

namespace rootn::hmm {

/// A transition that is not always 0.
struct Entry {
  int from, to;
};

/// Entries grouped by one of their states: group j is links[starts[j]] up to links[starts[j + 1]].
struct Adjacency {
  struct Link {
    int state, entry;  // the other state
  };
  std::vector<int> starts;
  std::vector<Link> links;
};

/// Derivatives of the transitions that share a parameter and one of their states.
struct DerivativeGroup {
  int state, parameter;
  std::vector<Adjacency::Link> derivatives;  // the other state, and the index of the derivative
};

struct Chain {
  /// `start` gives the initial distribution, or if `stationary` the transitions whose stationary
  /// distribution it is. It has one row, or one for each sequence.
  Chain(Index parameters, std::shared_ptr<const Term> emission,
        std::shared_ptr<const Term> transition, std::vector<Entry> entries,
        std::shared_ptr<const Term> start, bool stationary, std::vector<Index> offsets);

  Index parameters;
  int states;
  std::shared_ptr<const Term> emission;    // a log-density for each state
  std::shared_ptr<const Term> transition;  // a probability for each entry
  std::vector<Entry> entries;
  std::shared_ptr<const Term> start;
  bool stationary;
  std::vector<Index> offsets;  // sequence k is rows [offsets[k], offsets[k + 1])

  Adjacency into, out_of;
  std::vector<DerivativeGroup> arrivals, departures;
  SegmentPartition streamed, stored;  // for passes that keep one block of rows, and a whole segment

  Index rows() const { return offsets.back(); }
  Index sequences() const { return offsets.size() - 1; }

  /// The operation count of the forward recursion for one row.
  double estimate_row_cost() const;
};

}  // namespace rootn::hmm
