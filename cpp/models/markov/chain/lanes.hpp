// Runs of rows that advance together, one in each SIMD lane.
#pragma once

#include <algorithm>
#include <array>

#include "base/types.hpp"
#include "simd/math.hpp"

namespace rootn::hmm {

using simd::broadcast;
using simd::kLanes;
using simd::make_packet;
using simd::Packet;
using simd::Tile;

/// Steps are taken in blocks of this many, whose numbers stay in cache.
inline constexpr int kBlock = 256 / kLanes;

/// A lane whose rows have run out repeats its last one. Lanes from `count` on copy lane 0.
struct Lanes {
  int count = 0;
  std::array<Index, kLanes> begin{}, length{};
  Index shortest = 0, steps = 0;

  Lanes() = default;
  template <class Run>
  Lanes(const Run* runs, Index size) : count(std::min<Index>(size, kLanes)) {
    for (int l = 0; l < kLanes; ++l) {
      begin[l] = runs[l < count ? l : 0].begin;
      length[l] = runs[l < count ? l : 0].length;
    }
    shortest = *std::min_element(length.begin(), length.end());
    steps = *std::max_element(length.begin(), length.end());
  }

  Index row(Index t, int lane) const { return begin[lane] + std::min(t, length[lane] - 1); }
  int block_at(Index t) const { return std::min<Index>(kBlock, steps - t); }
};

/// out[s] is the column at step t + s.
inline void gather(const double* column, const Lanes& lanes, Index t, int steps, Packet* out) {
  int s = 0;
  for (; s + kLanes <= steps && t + s + kLanes <= lanes.shortest; s += kLanes) {
    Tile tile;
    for (int l = 0; l < kLanes; ++l) {
      const double* from = column + lanes.begin[l] + t + s;
      tile.packet[l] = simd::load(from);
      simd::prefetch(from + 2 * kBlock);
    }
    simd::transpose(tile);
    for (int k = 0; k < kLanes; ++k) out[s + k] = tile.packet[k];
  }
  for (; s < steps; ++s) out[s] = make_packet([&](int l) { return column[lanes.row(t + s, l)]; });
}

/// The same for a column whose rows are `stride` numbers apart.
inline void gather(const double* column, Index stride, const Lanes& lanes, Index t, int steps,
                   Packet* out) {
  if (stride == 1) return gather(column, lanes, t, steps, out);
  for (int l = 0; l < kLanes; ++l) {
    const double* from = column + lanes.row(t, l) * stride;
    const int row_count = std::clamp<Index>(lanes.length[l] - t, 1, steps);
    double* to = reinterpret_cast<double*>(out) + l;
#pragma GCC unroll 4
    for (int s = 0; s < row_count; ++s) to[s * kLanes] = from[s * stride];
    for (int s = row_count; s < steps; ++s) to[s * kLanes] = from[(row_count - 1) * stride];
  }
}

/// Writes values[s] to the column at step t + s. The next call will write `next` rows further on,
/// and those are fetched now: the processor cannot follow so many streams by itself.
inline void scatter(const Packet* values, const Lanes& lanes, Index t, int steps, double* column,
                    int next = kBlock) {
  int s = 0;
  for (; s + kLanes <= steps && t + s + kLanes <= lanes.shortest; s += kLanes) {
    Tile tile;
    for (int k = 0; k < kLanes; ++k) tile.packet[k] = values[s + k];
    simd::transpose(tile);
    for (int l = 0; l < kLanes; ++l) {
      double* to = column + lanes.begin[l] + t + s;
      if (l < lanes.count) simd::store(to, tile.packet[l]);
      simd::prefetch(to + next);
    }
  }
  for (int l = 0; l < lanes.count && s < steps; ++l)
    for (Index k = s; k < std::min<Index>(steps, lanes.length[l] - t); ++k)
      column[lanes.begin[l] + t + k] = values[k][l];
}

/// Sets `width` numbers of each step to `value`, in the lanes that have ended by then.
inline void pad(Packet* block, int stride, int width, const Lanes& lanes, Index t, int steps,
                double value) {
  if (t + steps <= lanes.shortest) return;
  const Packet length = make_packet([&](int l) { return lanes.length[l]; });
  for (Index s = std::max<Index>(0, lanes.shortest - t); s < steps; ++s)
    for (Packet *x = block + s * stride, *end = x + width; x < end; ++x)
      *x = broadcast(t + s) < length ? *x : broadcast(value);
}

}  // namespace rootn::hmm
