// The forward-backward algorithm for a constant transition matrix that has no zero.
//
// The SIMD lanes hold states, which for many states is several times faster than the general
// recursions. Positive probabilities bound every ratio, so doubles are always accurate. Each block
// of rows starts from a guess, and is then recomputed from its true start until the two agree.
#pragma once

#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm::large {

/// The least transition or initial probability that `DenseSmoother` accepts.
inline constexpr double kProbabilityFloor = 1e-30;

/// Keeps its buffers between calls.
class DenseSmoother {
 public:
  explicit DenseSmoother(const Chain& chain);

  /// As `expect`. `log_densities` has the emission term's rows, and `probabilities` the entries.
  void compute_weights(const Matrix& log_densities, const double* probabilities,
                       const double* initial, Weights& weights);

 private:
  /// The recursion x <- A'(b x) / sum(b x), in one direction of time.
  struct Recursion {
    int direction;
    Vector A, initial;  // (N, stride) and (stride)
    Vector x;           // (rows, stride): the predicted probabilities, or beta up to a factor
  };

  void exponentiate(const Matrix& log_densities, Index begin, Index end);
  bool is_restart(const Recursion& recursion, Index t) const;
  // `Stride` is that of the rows, or 0 for any.
  template <int Stride>
  void compute_row(const Recursion& recursion, Index t, double* workspace, double* x) const;
  template <int Stride>
  void run_block(Index begin, Index end);
  void correct_block(Recursion& recursion, Index first, Index last);
  template <int Stride>
  double combine_block(Index begin, Index end, double* sums, Matrix& occupancy);

  const double* get_densities(Index t) const {
    return densities_.data() + chain_.emission->row(t) * stride_;
  }

  const Chain& chain_;
  const Index stride_;
  std::vector<char> is_first_;     // (rows + 1): whether a sequence starts there
  Vector densities_, log_maxima_;  // by the emission's row: (stride) over the maximum, and its log
  Recursion forward_, backward_;
  Matrix block_sums_;  // a column for each block: (stride, stride) in P, then (stride) in initial
};

}  // namespace rootn::hmm::large
