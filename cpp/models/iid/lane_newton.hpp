// Newton's method on several small samples at once, one in each SIMD lane.
//
// It runs the same tapes as `Sample`, with a packet in place of each number. No lane affects
// another. It takes only unimodal models without constraints, and accepts only quadratic
// convergence to a well-conditioned interior maximum; other samples go to the general optimiser.
#pragma once

#include <span>

#include "models/iid/sample_program.hpp"

namespace rootn {

struct Lane {
  const Table* table;
  Index begin, end;
  const double* weights;  // if given, they stand for the last column, and rows of none are skipped
  const double* start;    // or null, for the guess
};

/// How many lanes a call may have: 1 if the program does not suit them.
Index count_lanes(const SampleProgram& program);

/// Fills in the optima that it finds, and leaves the others as they are.
void maximize_in_lanes(const SampleProgram& program, const FeasibleSet& feasible_set,
                       std::span<const Lane> lanes, std::span<Estimate> results);

}  // namespace rootn
