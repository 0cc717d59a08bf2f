// Adaptive quadrature: the Gauss-Kronrod rule, and the subdivision of panels by their errors.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/parallel.hpp"
#include "base/types.hpp"

namespace rootn {

/// The 15-point Kronrod rule on (0, 1), in ascending order. A last node of weight 0 pads the arrays
/// to whole SIMD packets.
struct KronrodRule {
  static constexpr int kNodeCount = 15;
  using Values = Eigen::Array<double, kNodeCount + 1, 1>;

  /// The weights that interpolate the values at the nodes to the point t.
  Values compute_interpolation_weights(double t) const;

  Values nodes, weights;
  Values error_weights;  // those weights minus the ones of the embedded 7-point Gauss rule
};

const KronrodRule& get_kronrod_rule();

struct QuadratureOptions {
  /// Bounds the work on an integrand whose noise exceeds the tolerance.
  std::size_t max_panels;
  /// One round bisects every panel whose error is within this factor of the largest. Those would
  /// soon be bisected anyway, and the integrand is faster on many points at once.
  double max_error_ratio = 30;
  /// In a narrower panel, relative to its position, the nodes would differ only by rounding.
  double min_relative_width = 1e-13;
};

/// Bisects panels until their errors sum to at most 1, or are NaN, or `max_panels` is reached.
///
/// A Panel has the members `lower` and `upper`, and the given ones are already integrated. Both
/// halves start as copies of their parent, and the order of the panels is kept.
/// get_error(panel) returns its error divided by the tolerance, which may change between rounds.
/// integrate(indices) applies the caller's rule to the panels at those indices.
template <class Panel, class GetError, class Integrate>
void refine_panels(std::vector<Panel>& panels, const QuadratureOptions& options, GetError get_error,
                   Integrate integrate) {
  const auto get_reducible_error = [&](const Panel& panel) {
    const double resolution = options.min_relative_width * std::abs(panel.lower + panel.upper) / 2;
    return panel.upper - panel.lower > resolution ? get_error(panel) : 0.0;
  };
  std::vector<std::size_t> new_indices;
  while (panels.size() < options.max_panels) {
    double total_error = 0, max_error = 0;
    for (const Panel& panel : panels) {
      const double error = get_reducible_error(panel);
      total_error += error, max_error = std::max(max_error, error);
    }
    if (!(total_error > 1)) return;

    const double threshold = std::max(max_error / options.max_error_ratio, 1.0 / panels.size());
    new_indices.clear();
    for (std::size_t i = 0; i < panels.size(); ++i) {
      if (get_reducible_error(panels[i]) < std::min(threshold, max_error)) continue;
      panels.insert(panels.begin() + i + 1, panels[i]);
      panels[i].upper = panels[i + 1].lower = (panels[i].lower + panels[i].upper) / 2;
      new_indices.push_back(i);
      new_indices.push_back(++i);
    }
    check_interrupt();
    integrate(new_indices);
  }
}

}  // namespace rootn
