#include "posterior/integration/nested_quadrature.hpp"

#include <algorithm>
#include <numeric>

#include "base/parallel.hpp"
#include "numerics/quadrature.hpp"

namespace rootn::posterior {
namespace {

constexpr int kNodes = KronrodRule::kNodeCount, kSlices = 256;
// For each line. In three dimensions the work grows with the cube of this.
constexpr QuadratureOptions kLineOptions{.max_panels = 200};
using Nodes = Eigen::Array<double, kNodes, 1>;

/// (kSlices, kNodes): interpolates a panel's values to the midpoints of equal slices.
const Matrix& get_slice_interpolation() {
  static const Matrix weights = [] {
    Matrix result(kSlices, kNodes);
    for (int s = 0; s < kSlices; ++s)
      result.row(s) =
          get_kronrod_rule().compute_interpolation_weights((s + 0.5) / kSlices).head<kNodes>();
    return result;
  }();
  return weights;
}

/// t in [lower, upper]. On a tail, x = edge + reach t / (1 - |t|); elsewhere x = t.
struct Panel {
  double lower, upper, edge = 0, tail_scale = 0;
  Nodes mass = {};
  Vector value = {}, error = {}, size = {};
  double refinement_gain = 0;  // what halving it may gain

  double x(double t) const { return tail_scale ? edge + tail_scale * t / (1 - std::abs(t)) : t; }
  double jacobian(double t) const {
    return (upper - lower) *
           (tail_scale ? tail_scale / ((1 - std::abs(t)) * (1 - std::abs(t))) : 1);
  }
};

/// The mass of a mode that falls between the nodes, from a parabola through the logarithms.
double hidden_mass(const Panel& panel, const double* x, const double* logs) {
  const int best = std::max_element(logs, logs + kNodes) - logs,
            k = std::clamp(best, 1, kNodes - 2);
  const double left = (logs[k] - logs[k - 1]) / (x[k] - x[k - 1]);
  const double right = (logs[k + 1] - logs[k]) / (x[k + 1] - x[k]);
  const double curvature = 2 * (left - right) / (x[k + 1] - x[k - 1]);
  const double vertex = (x[k] + x[k - 1]) / 2 + left / curvature;
  const double increase = curvature / 2 * (vertex - x[best]) * (vertex - x[best]);
  const bool hidden = curvature > 0 && increase > 0.5 && vertex > panel.x(panel.lower) &&
                      vertex < panel.x(panel.upper);
  return hidden ? std::exp(std::min(logs[best] + increase, 300.0)) * 2.5 / std::sqrt(curvature) : 0;
}

class Line {
 public:
  Line(const Nested& problem, Vector outer, double floor)
      : problem_(problem), outer_(std::move(outer)), floor_(floor) {
    const auto [at, tail] = problem.cuts(outer_);
    if (tail) panels.push_back({-1, 0, at.front(), tail});
    for (std::size_t i = 1; i < at.size(); ++i) panels.push_back({at[i - 1], at[i]});
    if (tail) panels.push_back({0, 1, at.back(), tail});
    std::vector<std::size_t> indices(panels.size());
    std::iota(indices.begin(), indices.end(), 0);
    integrate_panels(indices);
    refine_panels(
        panels, kLineOptions,
        [this](const Panel& panel) { return panel.refinement_gain / tolerance_; },
        [this](const auto& halves) { integrate_panels(halves); });
  }

  std::vector<Panel> panels;  // in order
  Vector value, error, size;

 private:
  /// Integrates the panels at these indices, and updates the totals and the tolerance.
  void integrate_panels(const std::vector<std::size_t>& indices) {
    const KronrodRule& rule = get_kronrod_rule();
    const Index n = kNodes * indices.size(), level = outer_.size();
    Matrix points(n, level + 1);
    Column jacobian(n);
    for (Index j = 0; j < level; ++j) points.col(j).setConstant(outer_[j]);
    for (Index i = 0; i < n; ++i) {
      const Panel& panel = panels[indices[i / kNodes]];
      const double t = panel.lower + (panel.upper - panel.lower) * rule.nodes[i % kNodes];
      points(i, level) = panel.x(t), jacobian[i] = panel.jacobian(t);
    }
    Matrix values, errors, sizes;
    const Column logs = level + 1 == problem_.dimension
                            ? innermost(points, values)
                            : inner_lines(points, jacobian, values, errors, sizes);
    for (Index k = 0; k < std::ssize(indices); ++k) {
      Panel& panel = panels[indices[k]];
      const Nodes panel_jacobian = jacobian.segment<kNodes>(k * kNodes),
                  weights = panel_jacobian * rule.weights.head<kNodes>();
      const auto column = [&](const Matrix& M, Index j) { return Nodes::Map(&M(k * kNodes, j)); };
      const Index m = values.cols();
      panel.value.resize(m), panel.error.resize(m), panel.size.resize(m);
      panel.mass = panel_jacobian * column(values, 0);
      panel.refinement_gain = hidden_mass(panel, &points(k * kNodes, level), &logs[k * kNodes]);
      for (Index j = 0; j < m; ++j) {
        const double change = std::abs(
            (panel_jacobian * rule.error_weights.head<kNodes>() * column(values, j)).sum());
        panel.value[j] = (weights * column(values, j)).sum();
        panel.size[j] = (weights * column(sizes.size() ? sizes : values, j).abs()).sum();
        panel.error[j] = change + (errors.size() ? (weights * column(errors, j)).sum() : 0);
        panel.refinement_gain = std::max(panel.refinement_gain, change);
      }
    }
    value = error = size = Vector::Zero(values.cols());
    for (const Panel& panel : panels)
      value += panel.value, error += panel.error, size += panel.size;
    tolerance_ =
        size.allFinite() ? std::max(problem_.accuracy * (size.maxCoeff() + floor_), 1e-300) : kNaN;
  }

  Column innermost(const Matrix& points, Matrix& values) const {
    const Terms terms = problem_.terms(points);
    const Column weights = compute_exp(terms.log_weights);
    values.resize(points.rows(), 1 + terms.values.cols());
    values.col(0) = weights;
    for (Index j = 0; j < terms.values.cols(); ++j)
      values.col(j + 1) = (weights > 1e-130).select(weights * terms.values.col(j).array(), 0);
    return terms.log_weights;
  }

  Column inner_lines(const Matrix& points, const Column& jacobian, Matrix& values, Matrix& errors,
                     Matrix& sizes) const {
    const Index n = points.rows();
    std::vector<Matrix> sums(n);
    const double work =
        n * std::pow(100, problem_.dimension - points.cols()) * problem_.cost_per_point;
    parallel_for(n, work, [&](Index i) {
      const Line line(problem_, points.row(i), floor_ / (jacobian[i] * panels.size()));
      sums[i].resize(line.value.size(), 3);
      sums[i] << line.value, line.error, line.size;
    });
    values = errors = sizes = Matrix(n, sums[0].rows());
    for (Index i = 0; i < n; ++i)
      for (Index j = 0; j < values.cols(); ++j)
        values(i, j) = sums[i](j, 0), errors(i, j) = sums[i](j, 1), sizes(i, j) = sums[i](j, 2);
    return compute_log(values.col(0));
  }

  const Nested& problem_;
  const Vector outer_;
  const double floor_;
  double tolerance_;
};

Marginal tabulate(const std::vector<Panel>& panels) {
  Marginal result;
  double below = 0;
  for (const Panel& panel : panels) {
    const Vector densities = transform_rows(get_slice_interpolation(), panel.mass.transpose());
    for (int s = 0; s < kSlices; ++s) {
      below += std::max(0.0, densities[s]) / kSlices;
      const double t = panel.lower + (panel.upper - panel.lower) * (s + 1) / kSlices;
      result.x.push_back(panel.x(panel.tail_scale ? std::min(t, 1 - 1e-15) : t));
      result.cumulative.push_back(below);
    }
  }
  return result;
}

}  // namespace

Integral Nested::integrate(Marginal* marginal) const {
  const Line line(*this, {}, floor);
  if (marginal) *marginal = tabulate(line.panels);
  return {line.value, line.error.asDiagonal(), line.size};
}

}  // namespace rootn::posterior
