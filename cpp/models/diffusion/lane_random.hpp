// Random numbers for many paths at once. Each path has its own SplitMix64 stream.
#pragma once

#include <cstdint>

#include "base/types.hpp"

namespace rootn::sde {

/// Advances `path_count` streams, a whole number of packets. Writes `normal_count` columns of
/// standard normals times `signs`, then `uniform_count` of uniforms on (0, 1), `stride` apart.
void draw_lane_randoms(std::uint64_t* streams, const double* signs, int path_count,
                       int normal_count, int uniform_count, double* columns, Index stride);

}  // namespace rootn::sde
