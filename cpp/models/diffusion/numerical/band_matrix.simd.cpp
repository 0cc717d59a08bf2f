#include "models/diffusion/numerical/band_matrix.hpp"

#include "simd/packet.hpp"

namespace rootn::sde {

BandMatrix BandMatrix::multiply(const BandMatrix& right, Index half_width) const {
  constexpr int kPacketCount = kPadding / simd::kLanes;
  BandMatrix product(size_, std::min(half_width, half_width_ + right.half_width_));
  for (Index i = 0; i < size_; ++i) {
    const double* left_row = get_row(i);
    for (Index j = product.get_begin(i); j < product.get_end(i); j += kPadding) {
      simd::Packet sums[kPacketCount] = {};
      const Index end = std::min(get_end(i), right.get_end(j + kPadding - 1));
      for (Index k = std::max(get_begin(i), right.get_begin(j)); k < end; ++k)
        for (int t = 0; t < kPacketCount; ++t)
          sums[t] += left_row[k] * simd::load(right.get_row(k) + j + t * simd::kLanes);
      const simd::Packet zero{};
      for (int t = 0; t < kPacketCount; ++t) {
        const Index first = j + t * simd::kLanes;
        const simd::Mask is_stored = simd::get_lane_indices() < double(product.get_end(i) - first);
        simd::store(product.get_row(i) + first,
                    (is_stored & (sums[t] > kMinEntry)) ? sums[t] : zero);
      }
    }
  }
  return product;
}

}  // namespace rootn::sde
