// Runs a pass over all segments in parallel, although each needs its neighbours' results.
//
// The filter usually forgets where it started, so a short burn-in estimates each boundary value.
// The estimate is compared with the neighbour's result, and inconsistent segments are recomputed.
// Chains with few states can instead be run from every state, which needs no forgetting.
#pragma once

#include <functional>

#include "models/markov/recursions/passes.hpp"

namespace rootn::hmm {

/// The passes that compute boundary values. They write nothing but their runs' results.
struct BoundaryPasses {
  std::function<void(Runs)> forward;
  std::function<void(Runs)> backward;  // only if `log_beta_in` is needed
  std::function<void(Runs)> transfer;  // only where it applies
  double tolerance;                    // between logarithms that count as equal
  double cost_per_row;                 // per row, of `forward`
};

class SegmentBoundarySolver {
 public:
  SegmentBoundarySolver(const EvaluatedChain& at, const SegmentPartition& partition,
                        BoundaryPasses passes);

  /// Calls pass(task, its runs) for each task, repeatedly, until all boundary values are
  /// consistent. Without a pass, only `log_density` is computed.
  void solve(const std::function<void(Index, Runs)>& pass, double cost_per_row);

  /// Gives each segment that has a boundary its column of `links`.
  void attach(Matrix& links, Index size);

  double log_density(Index segment) const { return log_alpha_out_(n_, segment); }
  const double* log_beta_out(Index segment) const { return log_beta_out_.col(segment).data(); }

 private:
  enum Direction { kForward = 1, kBackward = -1 };

  Run run(Index k);
  Run create_burn_in(Index k, Direction direction, Index burn_in_length, double* scratch);
  void run_in_parallel(const std::vector<Run>& runs, const std::function<void(Runs)>& pass,
                       double cost);
  bool agree(const double* a, const double* b) const;
  Index find_burn_in_length();
  void guess(Index burn_in_length);
  void chain_transfers();
  void repair(Direction direction, std::vector<bool>& changed);

  const SegmentPartition& partition_;
  const std::vector<Segment>& segments_;
  BoundaryPasses passes_;
  const int n_;
  Matrix log_alpha_in_, log_beta_in_, log_alpha_out_, log_beta_out_;  // a column for each segment
  Vector log_uniform_;
  std::vector<Run> runs_;  // in the partition's order
};

}  // namespace rootn::hmm
