// Finds the modes of a distribution of unknown location and scale.
#include <algorithm>
#include <cmath>

#include "distributions/integrator.hpp"

namespace rootn {
namespace {

constexpr int kZoomPoints = 16, kMaxZooms = 400;
constexpr double kLogDensityDrop = 2;  // of the log-density, at the edges of a mode

/// Powers of ten, dense between 1e-8 and 1e8.
const std::vector<double>& get_magnitudes() {
  static const std::vector<double> sizes = [] {
    std::vector<double> all;
    for (int k = -280; k <= 280; k += std::abs(k + 0.5) < 8 ? 1 : std::abs(k + 0.5) < 40 ? 8 : 60)
      all.push_back(std::pow(10.0, k));
    return all;
  }();
  return sizes;
}

/// Ascending points within the support, at all distances from 0 and from its ends. The scalars are
/// among them, since one may be the location of a mode that underflows everywhere else.
std::vector<double> build_initial_grid(double lowest, double highest, bool discrete,
                                       const std::vector<double>& scalars) {
  std::vector<double> points;
  const auto add = [&](double y) {
    if (discrete) y = std::round(y);
    if (discrete ? lowest <= y && y <= highest : lowest < y && y < highest) points.push_back(y);
  };
  for (const double size : get_magnitudes()) {
    if (lowest) add(size);
    if (highest) add(-size);
    add(lowest + size), add(highest - size);
  }
  add(0), add(lowest / 2 + highest / 2);
  std::ranges::for_each(scalars, add);
  std::ranges::sort(points);
  points.erase(std::unique(points.begin(), points.end()), points.end());
  return points;
}

}  // namespace

void Integrator::find_modes() {
  components_.run_epilogue(ends_);
  const auto [lowest, highest] = ends_;
  const bool is_discrete = discrete();
  std::vector<double> log_densities;

  // The density of the logarithm of the distance to an end has a mode even where f has a pole.
  const auto find_argmax = [&](const std::vector<double>& points, int component) {
    log_densities.resize(points.size());
    const double* column = points.data();
    for (Index begin = 0; begin < std::ssize(points); begin += components_.get_block_size()) {
      const int count = std::min<Index>(components_.get_block_size(), points.size() - begin);
      components_.run_block(&column, begin, count);
      std::copy_n(components_.get_row_output(component), count, log_densities.begin() + begin);
    }
    auto all = Eigen::ArrayXd::Map(log_densities.data(), log_densities.size());
    for (const double end : ends_)
      if (!is_discrete && std::isfinite(end))
        all += (Eigen::ArrayXd::Map(column, points.size()) - end).abs().log();
    all = all.isFinite().select(all, -kInfinity);
    return std::ranges::max_element(log_densities) - log_densities.begin();
  };

  modes_.clear();
  const std::vector<double> first = build_initial_grid(lowest, highest, is_discrete, scalars_);
  for (int component = 0;
       component < std::ssize(integrand_.components.row_outputs) && !first.empty(); ++component) {
    std::vector<double> points = first;
    for (int zoom = 0; zoom < kMaxZooms; ++zoom) {
      const Index best = find_argmax(points, component);
      if (!std::isfinite(log_densities[best])) break;
      Index left = best, right = best;
      while (left > 0 && log_densities[left] >= log_densities[best] - kLogDensityDrop) --left;
      while (right + 1 < std::ssize(points) &&
             log_densities[right] >= log_densities[best] - kLogDensityDrop)
        ++right;
      const double a = points[left], b = points[right], location = points[best];
      if ((zoom && right - left > 4) || b - a <= 4 * is_discrete + 1e-14 * std::abs(location)) {
        modes_.push_back({location, (b - a) / 4});
        break;
      }
      points.resize(kZoomPoints);
      for (int i = 0; i < kZoomPoints; ++i) {
        points[i] = a + (b - a) * i / (kZoomPoints - 1);
        if (is_discrete) points[i] = std::round(points[i]);
      }
      *std::lower_bound(points.begin() + 1, points.end() - 2, location) = location;
      std::ranges::sort(points);
      if (is_discrete) points.erase(std::unique(points.begin(), points.end()), points.end());
    }
  }
  std::ranges::sort(modes_, {}, &Mode::location);
  if (modes_.empty()) modes_.push_back({kNaN, kNaN});
}

}  // namespace rootn
