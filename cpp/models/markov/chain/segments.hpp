// Sequences cut into segments, so that one long sequence fills the lanes and the threads.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn::hmm {

struct Segment {
  Index begin, length, sequence;
  bool first, last;  // in its sequence
};

/// It depends on the lengths alone, so no result depends on the thread count.
struct SegmentPartition {
  /// Sequence k is rows [offsets[k], offsets[k + 1]). No segment is longer than `longest`;
  /// if that is 0, nothing is cut.
  SegmentPartition(const std::vector<Index>& offsets, Index longest);

  std::vector<Segment> segments;  // in order of rows
  std::vector<Index> order;       // longest first, so that neighbours in a group end together
  std::vector<Index> tasks;       // task k takes order[tasks[k]] up to order[tasks[k + 1]]
  Index rows, boundary_count;

  Index count_tasks() const { return tasks.size() - 1; }
};

}  // namespace rootn::hmm
