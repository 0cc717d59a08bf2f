#include "distributions/batch.hpp"

#include <algorithm>
#include <numeric>

#include "base/parallel.hpp"

namespace rootn {
namespace {

constexpr Index kRowsPerTask = 64;
constexpr double kIntegralCost = 1e5;  // of one integral

const double* get_row(const RowMatrix& scalars, Index i) {
  return scalars.data() + (scalars.rows() > 1 ? i : 0) * scalars.cols();
}

}  // namespace

RowMatrix compute_integrals(const Integrand& integrand, const RowMatrix& scalars,
                            const Vector& lower, const Vector& upper) {
  const Index count = lower.size();
  RowMatrix table(count, 2 + integrand.functions());
  parallel_for((count + kRowsPerTask - 1) / kRowsPerTask, count * kIntegralCost, [&](Index group) {
    Integrator integrator(integrand, get_row(scalars, group * kRowsPerTask));
    for (Index i = group * kRowsPerTask; i < std::min(count, (group + 1) * kRowsPerTask); ++i) {
      integrator.reset(get_row(scalars, i));
      const Integral& integral = integrator.integrate(lower[i], upper[i]);
      table(i, 0) = integral.log_mass, table(i, 1) = integral.error;
      std::copy_n(integral.means.data(), integral.means.size(), &table(i, 0) + 2);
    }
    check_interrupt();
  });
  return table;
}

Vector compute_quantiles(const Integrand& integrand, const RowMatrix& scalars,
                         const Vector& levels) {
  // Neighbouring rows with the same distribution share one solver.
  std::vector<Index> begins, order(levels.size());
  for (Index i = 0; i < levels.size(); ++i)
    if (!i || (scalars.rows() > 1 && scalars.row(i) != scalars.row(i - 1))) begins.push_back(i);
  begins.push_back(levels.size());
  std::iota(order.begin(), order.end(), 0);
  Vector result(levels.size());
  parallel_for(begins.size() - 1, levels.size() * kIntegralCost, [&](Index run) {
    const Index count = begins[run + 1] - begins[run];
    Index* rows = order.data() + begins[run];
    std::sort(rows, rows + count, [&](Index a, Index b) { return levels[a] < levels[b]; });
    std::vector<double> sorted(count), quantiles(count);
    for (Index i = 0; i < count; ++i) sorted[i] = levels[rows[i]];
    Integrator integrator(integrand, get_row(scalars, begins[run]));
    find_quantiles(integrator, sorted.data(), count, quantiles.data());
    for (Index i = 0; i < count; ++i) result[rows[i]] = quantiles[i];
  });
  return result;
}

}  // namespace rootn
