#include "models/diffusion/numerical/state_grid.hpp"

#include <cmath>

namespace rootn::sde {
namespace {

/// The Gauss-Legendre rule on (0, 1).
constexpr int kCellPointCount = 4;
constexpr double kCellPoints[] = {0.06943184420297371, 0.33000947820757187, 0.6699905217924281,
                                  0.9305681557970262};
constexpr double kCellWeights[] = {0.17392742256872692, 0.32607257743127305, 0.32607257743127305,
                                   0.17392742256872692};

void fill_cell_points(double start, double end, double* points) {
  for (int k = 0; k < kCellPointCount; ++k) points[k] = start + kCellPoints[k] * (end - start);
}

double integrate_cell(double start, double end, const double* values) {
  double sum = 0;
  for (int k = 0; k < kCellPointCount; ++k) sum += kCellWeights[k] * values[k];
  return sum * (end - start);
}

}  // namespace

Matrix evaluate_at_states(const Tape& tape, const Vector& theta, const Vector& states) {
  Matrix outputs(states.size(), tape.row_outputs.size());
  evaluate_tape(tape, theta.data(), {{states.data()}, states.size()}, nullptr, outputs.data(),
                states.size());
  return outputs;
}

StateGrid::StateGrid(GridProgram program, const Vector& theta, double lower, double upper,
                     const GridOptions& options)
    : program_(std::move(program)), spacing_(options.spacing) {
  const std::vector<double> above = generate_nodes(theta, lower, upper, 1, options);
  if (above.empty() || above.back() < upper) return;
  std::vector<double> nodes = generate_nodes(theta, lower, lower, -1, options);
  std::ranges::reverse(nodes);
  first_interior_ = nodes.size();
  nodes.push_back(lower);
  nodes.insert(nodes.end(), above.begin(), above.end());
  last_interior_ = std::ranges::lower_bound(nodes, upper) - nodes.begin();
  nodes_ = Eigen::Map<const Vector>(nodes.data(), nodes.size());

  const Matrix values = evaluate_nodes(theta);
  scales_ = values.col(0).cwiseAbs();
  quadrature_points_.resize((size() - 1) * kCellPointCount);
  polynomials_.resize(size() - 1, 6);
  for (Index i = 0; i + 1 < size(); ++i) {
    fill_cell_points(nodes[i], nodes[i + 1], &quadrature_points_[i * kCellPointCount]);
    // The quintic from (0, 0) to (1, 1) with the index's first two derivatives at both nodes.
    const double width = nodes[i + 1] - nodes[i];
    const double d0 = width / (spacing_ * scales_[i]), d1 = width / (spacing_ * scales_[i + 1]);
    const double e0 = -d0 * width * values(i, 1) / values(i, 0),
                 e1 = -d1 * width * values(i + 1, 1) / values(i + 1, 0);
    polynomials_.row(i) << 1 / width, d0, e0 / 2, 10 - 6 * d0 - 4 * d1 - 1.5 * e0 + e1 / 2,
        -15 + 8 * d0 + 7 * d1 + 1.5 * e0 - e1, 6 - 3 * d0 - 3 * d1 - e0 / 2 + e1 / 2;
  }
}

std::vector<double> StateGrid::generate_nodes(const Vector& theta, double origin, double target,
                                              double direction, const GridOptions& options) const {
  Vector points = Vector::Constant(kCellPointCount + 1, origin);  // a cell's, then its end
  Matrix values = evaluate_at_states(program_.integrands, theta, points);
  const double step = direction * spacing_;
  std::vector<double> nodes;
  double start = origin, log_density = 0;
  for (int margin_count = 0; std::ssize(nodes) < options.max_node_count;) {
    const double start_slope = values(kCellPointCount, 0);
    double end = start + step / start_slope, error = kInfinity;
    for (int iteration = 0; iteration < options.max_newton_iterations; ++iteration) {
      fill_cell_points(start, end, points.data());
      points[kCellPointCount] = end;
      values = evaluate_at_states(program_.integrands, theta, points);
      const double previous_end = end;
      error = integrate_cell(start, end, &values(0, 0)) - step;
      if (!(std::abs(error) > options.node_tolerance * spacing_)) break;
      end -= error / values(kCellPointCount, 0);
      if (end == previous_end) error = 0;
    }
    const double log_ratio = std::log(values(kCellPointCount, 0) / start_slope);
    const double log_density_change = 2 * integrate_cell(start, end, &values(0, 1)) + log_ratio;
    if (!(std::abs(error) <= options.node_tolerance * spacing_ && (end - start) * direction > 0 &&
          std::abs(log_ratio) < std::log(options.max_diffusion_ratio) &&
          std::isfinite(log_density_change)))
      break;
    nodes.push_back(end);
    if ((start - target) * direction >= 0) {
      log_density += log_density_change;
      if (++margin_count >= options.min_margin_node_count &&
          (margin_count * spacing_ >= options.margin ||
           log_density < -options.max_log_density_decrease))
        break;
    }
    start = end;
  }
  return nodes;
}

void StateGrid::locate_states(std::span<double> states) const {
  // The binary searches of a block advance together, so that none waits for its previous load.
  constexpr Index kBlockSize = 64;
  for (Index begin = 0; begin < std::ssize(states); begin += kBlockSize) {
    const Index block_size = std::min(kBlockSize, std::ssize(states) - begin);
    double* x = &states[begin];
    Index cells[kBlockSize];
    std::fill_n(cells, block_size, first_interior_);
    for (Index count = last_interior_ - first_interior_; count > 1; count -= count / 2)
      for (Index i = 0; i < block_size; ++i)
        cells[i] += -Index(nodes_[cells[i] + count / 2] <= x[i]) & (count / 2);
    for (Index i = 0; i < block_size; ++i) {
      const double* c = &polynomials_(cells[i], 0);
      const double t = (x[i] - nodes_[cells[i]]) * c[0];
      x[i] = cells[i] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))));
    }
  }
}

Matrix StateGrid::evaluate_nodes(const Vector& theta) const {
  return evaluate_at_states(program_.nodes, theta, nodes_);
}

Matrix StateGrid::integrate_to_nodes(const Vector& theta) const {
  const Matrix values = evaluate_at_states(program_.integrands, theta, quadrature_points_);
  Matrix integrals(size(), 2);
  for (int k = 0; k < 2; ++k) {
    const auto integrate = [&](Index i) {
      return integrate_cell(nodes_[i], nodes_[i + 1], &values(i * kCellPointCount, k));
    };
    // Summing outwards confines a NaN in a margin to the nodes beyond it.
    integrals(first_interior_, k) = 0;
    for (Index i = first_interior_; i + 1 < size(); ++i)
      integrals(i + 1, k) = integrals(i, k) + integrate(i);
    for (Index i = first_interior_; i--;) integrals(i, k) = integrals(i + 1, k) - integrate(i);
  }
  return integrals;
}

}  // namespace rootn::sde
