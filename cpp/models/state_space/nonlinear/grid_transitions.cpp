#include "models/state_space/nonlinear/grid_transitions.hpp"

#include <cmath>

#include "models/diffusion/numerical/transition_kernel.hpp"
#include "models/state_space/nonlinear/filter.hpp"
#include "models/state_space/nonlinear/point_sets.hpp"
#include "numerics/array_math.hpp"

namespace rootn::filtering {
namespace {

/// Variances are in units of the squared spacing.
struct TransitionOptions {
  /// The trapezoidal rule integrates a normal density with this variance to 5e-9.
  double min_resolved_variance = 1;
  /// Each half of a substep has a standard deviation of over 1.22 spacings, if the step allows it.
  double min_substep_variance = 3;
  /// A trinomial step with this variance also has the normal distribution's fourth moment.
  double trinomial_variance = 1.0 / 3;
};
constexpr TransitionOptions kTransitionOptions;

/// Calls visit(source, target, index) for each entry, including those in the padding.
template <class Visit>
void visit_entries(const TiledMatrix& matrix, Visit visit) {
  for (Index k = 0; k < std::ssize(matrix.tiles); ++k) {
    const TiledMatrix::Tile& tile = matrix.tiles[k];
    for (Index i = tile.sources.begin; i < tile.sources.end; ++i)
      for (Index lane = 0; lane < kTileWidth; ++lane)
        visit(i, k * kTileWidth + lane, tile.locate(i) + lane);
  }
}

TiledMatrix allocate_tiles(const std::vector<Window>& bands) {
  TiledMatrix matrix;
  matrix.tiles.resize((bands.size() + kTileWidth - 1) / kTileWidth);
  for (Index i = 0; i < std::ssize(bands); ++i)
    for (Index k = bands[i].begin / kTileWidth; k * kTileWidth < bands[i].end; ++k)
      matrix.tiles[k].sources.include({i, i + 1});
  Index entry_count = 0;
  for (TiledMatrix::Tile& tile : matrix.tiles) {
    tile.offset = entry_count - tile.sources.begin * kTileWidth;
    entry_count = tile.locate(tile.sources.end);
  }
  matrix.values.resize(entry_count);
  return matrix;
}

TiledMatrix convert_to_tiles(const sde::BandMatrix& band, const std::vector<Window>& bands) {
  TiledMatrix matrix = allocate_tiles(bands);
  visit_entries(matrix, [&](Index i, Index j, Index k) {
    matrix.values[k] = band.get_begin(i) <= j && j < band.get_end(i) ? band.get_row(i)[j] : 0;
  });
  return matrix;
}

/// `count` steps to the neighbouring nodes, each with the mean and variance of Euler's scheme.
TiledMatrix create_trinomial_matrix(const Vector& x, const Matrix& coefficients, double step,
                                    Index count) {
  const Index size = x.size();
  sde::BandMatrix single(size, 1);
  std::vector<Window> bands;
  for (Index i = 0; i < size; ++i) {
    const double below = i ? x[i] - x[i - 1] : x[1] - x[0],
                 above = i + 1 < size ? x[i + 1] - x[i] : below;
    const double mean = coefficients(i, 0) * step / count,
                 square = std::pow(coefficients(i, 1), 2) * step / count + mean * mean;
    const double up = std::max(0.0, (square + mean * below) / (above * (above + below))),
                 down = std::max(0.0, (square - mean * above) / (below * (above + below)));
    const double total = std::max(1.0, up + down);
    double* row = single.get_row(i);
    row[i] = 1;
    if (i) row[i] -= row[i - 1] = down / total;
    if (i + 1 < size) row[i] -= row[i + 1] = up / total;
    bands.push_back(Window{i - count, i + count + 1}.intersect({0, size}));
  }
  sde::BandMatrix product = single;
  for (Index k = 2; k <= count; ++k) product = product.multiply(single, k);
  return convert_to_tiles(product, bands);
}

/// Scales each row to a sum of 1, and removes the entries under `min_probability`.
void normalize_rows(TiledMatrix& matrix, Index size, double min_probability) {
  std::vector<double> factors(size);
  visit_entries(matrix, [&](Index i, Index, Index k) { factors[i] += matrix.values[k]; });
  for (double& factor : factors) factor = 1 / factor;
  std::vector<Window> sources(matrix.tiles.size());
  visit_entries(matrix, [&](Index i, Index j, Index k) {
    const double probability = matrix.values[k] * factors[i];
    const bool is_kept = probability > min_probability && probability < kInfinity;
    matrix.values[k] = is_kept ? probability : 0;
    if (is_kept) sources[j / kTileWidth].include({i, i + 1});
  });
  for (std::size_t k = 0; k < sources.size(); ++k) matrix.tiles[k].sources = sources[k];
}

}  // namespace

GridTransitions::GridTransitions(const GridProblem& problem, sde::StateGrid grid,
                                 const Vector& reference)
    : problem_(problem), grid_(std::move(grid)), resolutions_(problem.transitions.rows()) {
  const Vector& nodes = grid_.get_nodes();
  padded_nodes_.resize((nodes.size() + kTileWidth - 1) / kTileWidth * kTileWidth);
  for (Index j = 0; j < padded_nodes_.size(); ++j)
    padded_nodes_[j] = nodes[std::min(j, nodes.size() - 1)];
  for (Index k = 0; k < resolutions_.size(); ++k) {
    const Matrix coefficients = sde::evaluate_at_states(
        problem.coefficients, append_row(reference, problem.transitions, k), nodes);
    double min_ratio = kInfinity;
    for (Index i = 0; i < nodes.size(); ++i)
      min_ratio = std::min(min_ratio, coefficients(i, 1) / grid_.get_scales()[i]);
    resolutions_[k] = problem.transitions(k, 0) * std::pow(min_ratio / grid_.get_spacing(), 2);
  }
}

std::vector<Window> GridTransitions::find_bands(const Matrix& coefficients, double step,
                                                double sd_count) const {
  const Vector& x = grid_.get_nodes();
  std::vector<double> z(x.size());
  for (Index i = 1; i < x.size(); ++i)
    z[i] = z[i - 1] + 2 * (x[i] - x[i - 1]) / (coefficients(i, 1) + coefficients(i - 1, 1));
  const auto locate = [&](double value) { return std::ranges::lower_bound(z, value) - z.begin(); };
  std::vector<Window> bands;
  for (Index i = 0; i < x.size(); ++i) {
    const double shift = step * coefficients(i, 0) / coefficients(i, 1),
                 radius = sd_count * std::sqrt(step);
    bands.push_back({locate(z[i] + std::min(0.0, shift) - radius),
                     locate(z[i] + std::max(0.0, shift) + radius)});
    bands.back().include({i, i + 1});
  }
  return bands;
}

Matrix GridTransitions::evaluate_at_entries(const Tape& tape, const Vector& scalars,
                                            const TiledMatrix& matrix) const {
  const Index count = matrix.values.size();
  Vector sources = Vector::Constant(count, padded_nodes_[0]), targets = sources;
  visit_entries(matrix, [&](Index i, Index j, Index k) {
    sources[k] = padded_nodes_[i], targets[k] = padded_nodes_[j];
  });
  Matrix outputs(count, tape.row_outputs.size());
  evaluate_tape(tape, scalars.data(), {{sources.data(), targets.data()}, count}, nullptr,
                outputs.data(), count);
  return outputs;
}

TiledMatrix GridTransitions::create_matrix(const Vector& theta, Index transition,
                                           double log_cutoff) const {
  const TransitionOptions& options = kTransitionOptions;
  const Vector scalars = append_row(theta, problem_.transitions, transition);
  const double step = problem_.transitions(transition, 0), resolution = resolutions_[transition];
  const Matrix coefficients =
      sde::evaluate_at_states(problem_.coefficients, scalars, grid_.get_nodes());
  const Index size = grid_.size();

  TiledMatrix matrix;
  if (!(resolution >= options.min_resolved_variance * (problem_.has_closed_form() ? 1 : 2))) {
    const Index count = resolution > 0 ? std::ceil(resolution / options.trinomial_variance) : 1;
    matrix = create_trinomial_matrix(grid_.get_nodes(), coefficients, step, count);
  } else if (const auto bands = find_bands(coefficients, step, std::sqrt(2 * log_cutoff));
             problem_.has_closed_form()) {
    matrix = allocate_tiles(bands);
    Matrix outputs = evaluate_at_entries(problem_.transition_density, scalars, matrix);
    if (outputs.cols() > 1)
      add_log_bessel(&outputs(0, 1), &outputs(0, 2), outputs.rows(), outputs.data());
    const Column densities = compute_exp(outputs.col(0));
    visit_entries(matrix, [&](Index, Index j, Index k) {
      matrix.values[k] = j < size ? densities[k] * grid_.get_scales()[j] : 0;
    });
  } else {
    Index half_width = 0;
    for (Index i = 0; i < size; ++i)
      half_width = std::max({half_width, i - bands[i].begin, bands[i].end - i});
    const int squaring_count = std::max(0, std::ilogb(resolution / options.min_substep_variance));
    const sde::TransitionKernel kernel(grid_, scalars, problem_.is_smooth);
    matrix =
        convert_to_tiles(kernel.compute_probabilities(step, squaring_count, half_width), bands);
  }
  normalize_rows(matrix, size, std::exp(-log_cutoff));

  if (problem_.has_increments()) {
    matrix.columns = evaluate_at_entries(problem_.increment.preparation, scalars, matrix);
    matrix.column_starts = get_columns(matrix.columns);
  }
  return matrix;
}

Vector GridTransitions::compute_stationary_log_density(const Vector& theta,
                                                       Index transition) const {
  const Vector scalars = append_row(theta, problem_.transitions, transition);
  const Matrix integrals = grid_.integrate_to_nodes(scalars),
               coefficients =
                   sde::evaluate_at_states(problem_.coefficients, scalars, grid_.get_nodes());
  Vector log_density(grid_.size());
  for (Index i = 0; i < grid_.size(); ++i)
    log_density[i] = 2 * (integrals(i, 1) - std::log(coefficients(i, 1)));
  return log_density;
}

}  // namespace rootn::filtering
