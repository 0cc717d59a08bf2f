#include "models/state_space/kalman/likelihood.hpp"

#include "models/state_space/kalman/adjoint.hpp"
#include "models/state_space/kalman/packet_decay.hpp"

namespace rootn::kalman {
namespace {

using simd::Dual;
using simd::kLanes;

/// Calls run(size), with a fixed size for the smallest systems.
template <class Run>
auto dispatch_size(const System& system, Run run) {
  const int m = system.program.layout.m;
  if (m == 1) return run(FixedSize<1>());
  if (m == 2) return run(FixedSize<2>());
  return run(m);
}

/// Calls run(first, seeds) for each group of kLanes parameters, which starts at `first`.
template <class Run>
void for_each_direction_group(const System& system, Run run) {
  constexpr double kEvaluationsPerGroup = 10;
  const Index p = system.program.get_parameter_count(), count = (p + kLanes - 1) / kLanes;
  const double cost = kEvaluationsPerGroup * estimate_filter_cost(system.program, system.data);
  parallel_for(count, count * cost, [&](Index group) {
    std::vector<Dual> seeds(p, Dual{});
    for (Index i = group * kLanes; i < std::min(p, (group + 1) * kLanes); ++i)
      seeds[i].tangent[i % kLanes] = 1;
    run(group * kLanes, std::move(seeds));
  });
}

}  // namespace

double compute_log_likelihood(const System& system) {
  if (const auto value = compute_log_likelihood_in_segments(system)) return *value;
  const Index n = system.data.get_row_count(), block_size = choose_block_size(system, false);
  if (system.program.layout.m == 1)
    return Filter<double, FixedSize<1>>(system, {}, {}, block_size, true).filter_rows(n);
  if (system.program.layout.m == 2)
    return Filter<double, FixedSize<2>>(system, {}, {}, block_size, true).filter_rows(n);
  return filter_first_rows(system, n).log_likelihood;
}

double differentiate_log_likelihood(const System& system, Vector& gradient, Matrix& hessian) {
  const Index p = system.program.get_parameter_count();
  Matrix curvature = Matrix::Zero(p, p);
  double value = kNaN;
  gradient.resize(p), hessian.resize(p, p);
  for_each_direction_group(system, [&](Index first, std::vector<Dual> seeds) {
    std::vector<Dual> result;
    const double group_value = dispatch_size(system, [&]<class Size>(Size m) {
      return AdjointFilter<Dual, Size>(system, m, std::move(seeds), choose_block_size(system, true))
          .differentiate(result, first ? nullptr : &curvature);
    });
    if (!first) value = group_value;
    for (Index j = first; j < std::min(p, first + kLanes); ++j) {
      gradient[j] = result[j].value[0];
      for (Index i = j; i < p; ++i) hessian(i, j) = result[i].tangent[j - first];
    }
  });
  for (Index j = 0; j < p; ++j)
    for (Index i = j; i < p; ++i) hessian(j, i) = hessian(i, j) += curvature(i, j);
  return value;
}

Matrix compute_row_scores(const System& system) {
  const Observations& data = system.data;
  const Index n = data.get_row_count(), p = system.program.get_parameter_count();
  const Index block_size = choose_block_size(system, false);
  Matrix scores(data.observed_row_count, p);
  for_each_direction_group(system, [&](Index first, std::vector<Dual> seeds) {
    dispatch_size(system, [&]<class Size>(Size m) {
      Filter<Dual, Size> filter(system, m, std::move(seeds), block_size, true);
      for (Index row = 0, term = 0; row < n; ++row) {
        if (row % block_size == 0) filter.filter_block(row, std::min(n, row + block_size));
        if (!data.is_observed(row)) continue;
        simd::Packet score{};
        filter.visit_innovations(row, [&](int, const Dual& v, const Dual& precision) {
          score += 0.5 * (precision.tangent / precision.value - (v * v * precision).tangent);
        });
        for (Index j = first; j < std::min(p, first + kLanes); ++j)
          scores(term, j) = score[j - first];
        ++term;
      }
    });
  });
  return scores;
}

}  // namespace rootn::kalman
