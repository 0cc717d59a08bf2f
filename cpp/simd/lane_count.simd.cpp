#include "simd/lane_count.hpp"

#include "simd/packet.hpp"

namespace rootn::simd {

int get_lane_count() { return kLanes; }

}  // namespace rootn::simd
