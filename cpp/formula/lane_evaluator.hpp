// Runs a tape on several tables at once: lane k of every packet belongs to table k.
#pragma once

#include <vector>

#include "base/types.hpp"
#include "formula/tape.hpp"
#include "simd/math.hpp"

namespace rootn {

/// Columns of `rows` packets each, end to end. `row_masks` marks the lanes that have each row.
struct LaneTable {
  std::vector<simd::Packet> cells, row_masks;
  Index rows = 0;

  simd::Packet* get_column(Index k) { return cells.data() + k * rows; }
};

/// Writes the scalar outputs, and the row outputs as the columns after the tape's inputs.
void evaluate_lanes(const Tape& tape, const simd::Packet* inputs, LaneTable& table,
                    simd::Packet* outputs);

}  // namespace rootn
