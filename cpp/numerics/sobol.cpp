#include "numerics/sobol.hpp"

#include <boost/random/sobol.hpp>

namespace rootn {

const std::array<std::uint32_t, 32>& get_sobol_directions(int coordinate) {
  static const auto table = [] {
    std::array<std::array<std::uint32_t, 32>, kMaxSobolDimension> directions{};
    boost::random::sobol_engine<std::uint32_t, 32> engine(kMaxSobolDimension);
    // In Gray-code order, point 2^(k + 1) - 1 is direction k. The engine omits point 0.
    for (int k = 0; k < 31; ++k) {
      engine.seed((std::uint32_t(2) << k) - 2);
      for (auto& row : directions) row[k] = engine();
    }
    return directions;
  }();
  return table[coordinate];
}

}  // namespace rootn
