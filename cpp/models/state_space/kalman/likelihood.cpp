#include "models/state_space/kalman/likelihood.hpp"

#include "models/state_space/kalman/adjoint.hpp"

namespace rootn::kalman {
namespace {

struct BlockOptions {
  /// The recorded numbers per block: as dual numbers, they fit the second-level cache.
  Index block_size = 4096;
  /// Up to this many, one block is faster than filtering twice.
  Index max_single_block_size = 1 << 17;
  /// Each block starts with a full update of the covariance, which this many rows amortise.
  Index min_rows = 64;
};
constexpr BlockOptions kBlockOptions;

}  // namespace

Index choose_block_size(const System& system, bool is_reversed) {
  const auto [m, d] = std::pair(system.program.layout.m, system.program.layout.d);
  const Index n = system.data.get_row_count(), row_size = (m + d) * (m + 3);
  if (is_reversed && n * row_size <= kBlockOptions.max_single_block_size) return n;
  return std::min(n, std::max({kBlockOptions.block_size / row_size, kBlockOptions.min_rows,
                               Index(std::sqrt(n))}));
}

double estimate_filter_cost(const Program& program, const Observations& data) {
  // Typical of the rows before the gains converge, and of the Taylor terms of a transition.
  constexpr double kTransientRows = 50, kTermCount = 14, kCallCost = 2000;
  const double m = program.layout.m, d = program.layout.d, n = data.get_row_count();
  const double full_rows = std::min(n, (n - data.repeated_row_count) * kTransientRows);
  const double transition_cost =
      program.feedback != Feedback::general
          ? m * (m + kTermCount)
          : (program.has_varying_dynamics ? 2 * m : 2) * kTermCount * m * m;
  return kCallCost + 40 * m * m * m +
         n * (m * m + d * (2 * m + 4) + program.value_tape.estimate_row_cost()) +
         full_rows * (2 * m * m * m + d * (2 * m * m + 16)) +
         (data.step_indices.empty() ? full_rows * transition_cost : 0);
}

FilteredRows filter_first_rows(const System& system, Index count) {
  const int m = system.program.layout.m;
  Filter<double, int> filter(system, m, {}, std::min(count, choose_block_size(system, false)),
                             true);
  const double value = filter.filter_rows(count);
  const auto& [a, P, D, steady_test, diffuse_count] = filter.get_state();
  return {value, {a.data, a.data + m}, {P.data, P.data + m * m}, diffuse_count > 0};
}

double differentiate_log_likelihood(const System& system, Vector& gradient) {
  AdjointFilter<double, int> filter(system, system.program.layout.m, {},
                                    choose_block_size(system, true));
  std::vector<double> result;
  const double value = filter.differentiate(result, nullptr);
  gradient.resize(result.size());
  std::ranges::copy(result, gradient.data());
  return value;
}

}  // namespace rootn::kalman
