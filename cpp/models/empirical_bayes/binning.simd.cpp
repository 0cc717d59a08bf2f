#include "models/empirical_bayes/binning.hpp"

#include <algorithm>
#include <cmath>

#include "base/parallel.hpp"
#include "numerics/array_math.hpp"

namespace rootn::eb {
namespace {

constexpr double kKernelRadius = 8;  // bandwidths

/// Nodes this near the origin are looked up directly, and the rest by sorting and searching.
Index get_direct_radius(Index rows) { return std::clamp<Index>(rows / 16, 256, 1 << 18); }

}  // namespace

Bins bin_linearly(const Positions& positions, const double* weights) {
  const Index radius = get_direct_radius(positions.rows);
  struct Cell {
    double weight = 0, moment = 0;
    bool used = false;
  };
  std::vector<Cell> cells(2 * radius);
  std::vector<std::pair<double, double>> contributions;
  for (Index i = 0; i < positions.rows; ++i) {
    const double at = positions[i], left = std::floor(at), weight = weights ? weights[i] : 1;
    if (std::abs(at) < radius) {
      Cell& cell = cells[Index(left) + radius];
      cell = {cell.weight + weight, cell.moment + weight * (at - left), true};
    } else if (at == at) {
      contributions.emplace_back(left, weight * (1 - (at - left)));
      contributions.emplace_back(left + 1, weight * (at - left));
    }
  }
  for (Index k = 0; k < 2 * radius; ++k) {
    if (!cells[k].used) continue;
    contributions.emplace_back(k - radius, cells[k].weight - cells[k].moment);
    contributions.emplace_back(k - radius + 1, cells[k].moment);
  }
  std::ranges::sort(contributions);
  Bins bins;
  for (const auto& [node, mass] : contributions) {
    if (bins.nodes.empty() || node > bins.nodes.back())
      bins.nodes.push_back(node), bins.masses.push_back(0);
    bins.masses.back() += mass;
  }
  return bins;
}

RowMatrix gaussian_moments(const Bins& bins, const Vector& points, const Vector& bandwidths,
                           int terms) {
  RowMatrix moments(points.size(), terms);
  constexpr Index kTask = 256;
  parallel_for((points.size() + kTask - 1) / kTask, 8000.0 * points.size(), [&](Index task) {
    check_interrupt();
    Eigen::ArrayXd t, term;
    for (Index i = task * kTask; i < std::min(points.size(), (task + 1) * kTask); ++i) {
      const double radius = kKernelRadius * bandwidths[i];
      const auto begin = std::ranges::lower_bound(bins.nodes, points[i] - radius);
      const Index first = begin - bins.nodes.begin();
      const Index count = std::ranges::upper_bound(bins.nodes, points[i] + radius) - begin;
      using View = Eigen::Map<const Eigen::ArrayXd>;
      t = (View(bins.nodes.data() + first, count) - points[i]) * (1 / bandwidths[i]);
      term = View(bins.masses.data() + first, count) * compute_exp(-0.5 * t.square());
      for (int k = 0; k < terms; ++k, term *= t) moments(i, k) = term.sum();
    }
  });
  return moments;
}

void interpolate_ratio(const Positions& positions, const std::vector<double>& nodes,
                       const RowMatrix& table, double min_denominator, double* out) {
  const Index radius = get_direct_radius(positions.rows), last = nodes.size() - 1;
  std::vector<int> direct(2 * radius);
  for (Index k = 0; k <= last; ++k)
    if (-radius <= nodes[k] && nodes[k] < radius) direct[Index(nodes[k]) + radius] = k;
  for (Index i = 0; i < positions.rows; ++i) {
    const double at = positions[i], left = std::floor(at);
    out[i] = kNaN;
    if (at != at) continue;
    const Index k = std::abs(at) < radius
                        ? direct[Index(left) + radius]
                        : std::min(last, std::ranges::lower_bound(nodes, left) - nodes.begin());
    const double *a = &table(k, 0), *b = &table(std::min(k + 1, last), 0);
    const auto column = [&](int j) { return a[j] + (at - left) * (b[j] - a[j]); };
    out[i] = column(1) >= min_denominator ? column(0) / column(1) : column(2);
  }
}

}  // namespace rootn::eb
