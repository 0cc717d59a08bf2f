// The SIMD width, for code that is compiled once.
#pragma once

namespace rootn::simd {

/// `kLanes` of the level that is loaded. It may decide how rows are scheduled, never a budget.
int get_lane_count();

}  // namespace rootn::simd
