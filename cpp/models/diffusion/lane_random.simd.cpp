#include "models/diffusion/lane_random.hpp"

#include <cstring>

#include "simd/math.hpp"

namespace rootn::sde {
namespace {

EIGEN_ALWAYS_INLINE simd::Bits draw_bits(simd::Bits& stream) {
  simd::Bits z = stream += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

/// The highest 52 bits become the mantissa of a number in [1, 2).
EIGEN_ALWAYS_INLINE simd::Packet to_uniform(simd::Bits bits) {
  return simd::Packet(bits >> 12 | simd::Bits(simd::broadcast(1))) - (1 - 0x1p-53);
}

}  // namespace

void draw_lane_randoms(std::uint64_t* streams, const double* signs, int path_count,
                       int normal_count, int uniform_count, double* columns, Index stride) {
  using simd::Bits, simd::Packet;
  for (int lane = 0; lane < path_count; lane += simd::kLanes) {
    Bits stream;
    std::memcpy(&stream, streams + lane, sizeof stream);
    // Box and Muller's method, on a half circle whose side is the lowest bit.
    for (int k = 0; k < normal_count; k += 2) {
      const Packet radius = simd::sqrt(Packet(-2.0 * simd::log(to_uniform(draw_bits(stream))))) *
                            simd::load(signs + lane);
      const Bits bits = draw_bits(stream);
      const Packet sine = simd::sin(Packet(std::numbers::pi * (to_uniform(bits) - 0.5)));
      simd::store(columns + k * stride + lane, radius * sine);
      if (k + 1 == normal_count) break;
      const Packet cosine = simd::sqrt(simd::abs(Packet((1.0 - sine) * (1.0 + sine))));
      simd::store(columns + (k + 1) * stride + lane, radius * Packet(Bits(cosine) | bits << 63));
    }
    for (int k = normal_count; k < normal_count + uniform_count; ++k)
      simd::store(columns + k * stride + lane, to_uniform(draw_bits(stream)));
    std::memcpy(streams + lane, &stream, sizeof stream);
  }
}

}  // namespace rootn::sde
