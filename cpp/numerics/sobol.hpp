// Sobol points with Owen's nested scrambling. Each seed gives an independent replicate.
#pragma once

#include <array>
#include <cstdint>

namespace rootn {

inline constexpr int kMaxSobolDimension = 128;

/// Writes one coordinate of points [begin, begin + count), each strictly between 0 and 1.
void generate_sobol(std::uint64_t seed, int coordinate, std::uint32_t begin, int count,
                    double* output);

/// The direction numbers of one coordinate.
const std::array<std::uint32_t, 32>& get_sobol_directions(int coordinate);

}  // namespace rootn
