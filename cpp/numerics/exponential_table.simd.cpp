#include "numerics/exponential_table.hpp"

#include "numerics/packet_exponential.hpp"

namespace rootn {

RowMatrix tabulate_exponential(const RowMatrix& A, const Vector& times) {
  const std::vector<MatrixDirection> no_directions;
  PacketExponential<0> exponential(A, no_directions);
  RowMatrix table(times.size(), A.size());
  for (Index first = 0; first < times.size(); first += simd::kLanes) {
    const int count = std::min<Index>(simd::kLanes, times.size() - first);
    const simd::Packet* P = exponential.compute_value(
        simd::make_packet([&](int lane) { return lane < count ? times[first + lane] : 0; }));
    for (int lane = 0; lane < count; ++lane)
      for (Index c = 0; c < A.size(); ++c) table(first + lane, c) = P[c][lane];
  }
  return table;
}

}  // namespace rootn
