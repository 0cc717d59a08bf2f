#include "models/markov/chain/segments.hpp"

#include <numeric>

#include "simd/lane_count.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kMinSegmentLength = 8, kRowsPerTask = 4096;

Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

}  // namespace

SegmentPartition::SegmentPartition(const std::vector<Index>& offsets, Index longest)
    : rows(offsets.back()) {
  const Index sequences = offsets.size() - 1, lane_count = simd::get_lane_count();
  Index target = longest ? longest : rows, max_length = 0;
  for (Index k = 0; k < sequences; ++k)
    max_length = std::max(max_length, offsets[k + 1] - offsets[k]);
  // Whole sequences need no boundaries, so they are cut only if they would leave most lanes idle.
  if (longest && (max_length > longest || 2 * rows < lane_count * max_length)) {
    const Index target_count = lane_count * divide_up(rows, lane_count * longest);
    target =
        std::clamp(divide_up(rows, std::max(target_count + 1 - sequences, (target_count + 1) / 2)),
                   kMinSegmentLength, longest);
  }
  segments.reserve(sequences + rows / target);
  for (Index k = 0; k < sequences; ++k) {
    const Index length = offsets[k + 1] - offsets[k];
    const Index pieces = length > target ? divide_up(length, target) : 1;
    for (Index i = 0, begin = offsets[k]; i < pieces; ++i) {
      const Index size = pieces > 1 ? length / pieces + (i < length % pieces) : length;
      segments.push_back({begin, size, k, i == 0, i == pieces - 1});
      begin += size;
    }
  }
  const Index count = segments.size();
  boundary_count = count - sequences;
  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(segments, std::ranges::greater(), &Segment::length))
    std::ranges::stable_sort(order, std::ranges::greater(),
                             [&](Index k) { return segments[k].length; });
  tasks = {0};
  for (Index k = 0, taken = 0; k < count; ++k) {
    taken += segments[order[k]].length;
    if (k + 1 == count || ((k + 1) % lane_count == 0 && taken >= kRowsPerTask))
      tasks.push_back(k + 1), taken = 0;
  }
}

}  // namespace rootn::hmm
