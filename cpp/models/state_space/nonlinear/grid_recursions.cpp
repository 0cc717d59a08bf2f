#include "models/state_space/nonlinear/grid_recursions.hpp"

#include <cmath>
#include <numeric>

#include "base/parallel.hpp"
#include "models/state_space/nonlinear/filter.hpp"
#include "models/state_space/nonlinear/point_sets.hpp"
#include "numerics/array_math.hpp"

namespace rootn::filtering {
namespace {

constexpr Index kRowsPerInterruptCheck = 64;
constexpr double kCostPerCreatedEntry = 100;
/// The increments' density has a floor far below this, which avoids subnormal numbers.
constexpr double kMinIncrementDensity = 1e-100;

/// The index at which the running sum of `weights` exceeds the fraction `uniform` of their total.
Index draw_index(const double* weights, Index count, double uniform) {
  double remainder = uniform * std::accumulate(weights, weights + count, 0.0);
  Index i = 0;
  while (i + 1 < count && (remainder -= weights[i]) >= 0) ++i;
  return i;
}

}  // namespace

GridRecursions::GridRecursions(const GridProblem& problem, const GridTransitions& transitions,
                               const Vector& theta, double log_cutoff)
    : problem_(problem),
      transitions_(transitions),
      theta_(theta),
      scalars_(append_row(theta, problem.values, 0)),
      log_cutoff_(log_cutoff) {
  if (problem.has_increments()) increment_density_.emplace(problem.increment.rows, scalars_.data());
}

const double* GridRecursions::load_row(Index row) {
  const Index count = problem_.values.cols();
  std::copy_n(problem_.values.data() + row * count, count, scalars_.data() + theta_.size());
  return scalars_.data();
}

void GridRecursions::count_uses() {
  matrices_.clear(), matrices_.resize(problem_.transitions.rows());
  use_counts_.assign(matrices_.size(), 0);
  for (Index t = 0; t < problem_.get_row_count(); ++t) {
    if (problem_.is_first[t]) continue;
    const Index first = problem_.positions[t];
    ++use_counts_[first];
    if (problem_.positions[t] > first) ++use_counts_[first + 1];
  }
}

template <class Visit>
void GridRecursions::visit_matrices(Index row, Visit visit) {
  if (increment_density_) increment_density_->set_inputs(load_row(row));
  const Index first = problem_.positions[row];
  const double fraction = problem_.positions[row] - first;
  for (Index k = first; k <= first + (fraction > 0); ++k) {
    if (!matrices_[k]) {
      check_interrupt();
      matrices_[k] =
          std::make_unique<TiledMatrix>(transitions_.create_matrix(theta_, k, log_cutoff_));
      cost_ += kCostPerCreatedEntry * matrices_[k]->values.size();
    }
    visit(*matrices_[k], k == first ? 1 - fraction : fraction);
    if (!--use_counts_[k]) matrices_[k].reset();
  }
}

Vector GridRecursions::compute_initial_probabilities(Index row) const {
  const sde::StateGrid& grid = transitions_.get_grid();
  const Vector& nodes = grid.get_nodes();
  Vector values = problem_.initial_kind == InitialKind::stationary
                      ? transitions_.compute_stationary_log_density(theta_, problem_.positions[row])
                      : Vector(sde::evaluate_at_states(
                            problem_.initial, append_row(theta_, problem_.values, row), nodes));
  if (problem_.initial_kind == InitialKind::point) {  // on a node, or shared by its two neighbours
    const double point = values[0];
    const Index j = std::upper_bound(&nodes[1], &nodes[nodes.size() - 1], point) - &nodes[1];
    const double fraction = std::clamp((point - nodes[j]) / (nodes[j + 1] - nodes[j]), 0.0, 1.0);
    values.setZero();
    values[j] = 1 - fraction, values[j + 1] = fraction;
    return values;
  }
  for (double& value : values) value = std::isnan(value) ? -kInfinity : value;
  const double maximum = values.maxCoeff();
  for (Index j = 0; j < values.size(); ++j)
    values[j] = std::exp(values[j] - maximum) * grid.get_scales()[j];
  return values / values.sum();
}

ForwardPass GridRecursions::run_forward(GridStates* states) {
  const Vector& nodes = transitions_.get_padded_nodes();
  const Index n = problem_.get_row_count(), size = transitions_.get_grid().size();
  const Matrix columns = sde::evaluate_at_states(problem_.observation.preparation, theta_, nodes);
  const std::vector<const double*> column_starts = get_columns(columns);
  Evaluator log_density(problem_.observation.rows, scalars_.data());
  Evaluator* const increment_density = increment_density_ ? &*increment_density_ : nullptr;
  const double min_probability = std::exp(-log_cutoff_),
               node_cost = 10 + problem_.observation.rows.estimate_row_cost(),
               entry_cost = 1 + problem_.increment.rows.estimate_row_cost();

  Vector predicted = Vector::Zero(nodes.size()), filtered = predicted, workspace = predicted;
  ForwardPass pass{.terms = Vector::Zero(n), .envelope = predicted};
  Column ratios = Column::Ones(n);  // of the predictive density to the highest density
  Vector initial;
  Index initial_transition = -1;
  if (states) states->predicted.setZero(n, size), states->filtered.setZero(n, size);
  count_uses();
  Window active;
  for (Index t = 0; t < n; ++t) {
    if (t % kRowsPerInterruptCheck == 0) check_interrupt();
    Window reached;
    double max_density = problem_.is_first[t];
    if (problem_.is_first[t]) {
      if (problem_.initial_kind != InitialKind::stationary ||
          problem_.positions[t] != initial_transition)
        initial = compute_initial_probabilities(t), initial_transition = problem_.positions[t];
      for (Index j = 0; j < size; ++j) {
        predicted[j] = initial[j];
        if (!problem_.is_conditioned[t]) pass.envelope[j] = std::max(pass.envelope[j], initial[j]);
      }
      reached = {0, nodes.size()};
    } else {
      visit_matrices(t, [&](const TiledMatrix& matrix, double weight) {
        max_density =
            std::max(max_density, propagate(matrix, increment_density, weight, filtered.data(),
                                            active, predicted.data(), reached));
        cost_ += entry_cost * matrix.values.size() * (active.end - active.begin) / size;
      });
      if (reached.end == 0) reached = {0, 0};
    }
    if (states) std::copy_n(predicted.data(), size, &states->predicted(t, 0));

    double log_scale = 0;
    if (problem_.is_observed[t]) {
      log_density.set_inputs(load_row(t));
      log_scale = apply_log_density(log_density, column_starts.data(), reached, workspace.data(),
                                    predicted.data());
    }
    const bool is_proper = !problem_.is_improper[t];
    const Normalization result =
        normalize(predicted.data(), reached, min_probability, filtered.data(),
                  (is_proper ? pass.envelope : workspace).data());
    active = result.active;
    cost_ += node_cost * (reached.end - reached.begin);
    ratios[t] = result.sum / max_density;
    if (!(ratios[t] > 0 && max_density > kMinIncrementDensity && std::isfinite(log_scale))) {
      ratios[t] = 0;
      break;
    }
    pass.terms[t] = increment_density ? log_scale + std::log(max_density) : log_scale;
    if (is_proper && !(problem_.is_first[t] && problem_.initial_kind == InitialKind::point))
      pass.max_alternation = std::max(pass.max_alternation, std::abs(result.alternating_sum));
    if (states)
      std::copy(&filtered[active.begin], filtered.data() + active.end,
                &states->filtered(t, active.begin));
  }

  const Column log_ratios = compute_log(ratios);
  for (Index t = 0; t < n; ++t) {
    pass.terms[t] = problem_.is_conditioned[t] && ratios[t] ? 0 : pass.terms[t] + log_ratios[t];
    if (-log_ratios[t] > pass.max_surprise)
      pass.max_surprise = -log_ratios[t], pass.most_surprising_row = t;
  }
  pass.envelope.conservativeResize(size);
  pass.cost = cost_;
  return pass;
}

void GridRecursions::run_backward(GridStates& states, const RowMatrix& uniforms) {
  const Index n = problem_.get_row_count(), size = states.filtered.cols();
  states.smoothed.setZero(n, size), states.paths.resize(n, uniforms.cols());
  RowMatrix weights(uniforms.cols(), size);  // of each path's previous node
  count_uses();
  for (Index t = n; t--;) {
    check_interrupt();
    const bool is_last = t + 1 == n || problem_.is_first[t + 1];
    const double* filtered = &states.filtered(t, 0);
    double* smoothed = &states.smoothed(t, 0);
    if (is_last) std::copy_n(filtered, size, smoothed);
    weights.setZero();
    const auto add_tiles = [&](const TiledMatrix& matrix, double weight) {
      for (Index first = 0; first < size; first += kTileWidth) {
        const TiledMatrix::Tile& tile = matrix.tiles[first / kTileWidth];
        double ratios[kTileWidth] = {};
        for (Index j = first; j < std::min(size, first + kTileWidth); ++j)
          if (states.smoothed(t + 1, j))
            ratios[j - first] = states.smoothed(t + 1, j) / states.predicted(t + 1, j);
        std::vector<Index> paths;  // those whose next node is in this tile
        for (Index k = 0; k < uniforms.cols(); ++k)
          if (Index(states.paths(t + 1, k)) / kTileWidth == first / kTileWidth) paths.push_back(k);
        for (Index i = tile.sources.begin; i < tile.sources.end; ++i) {
          if (!filtered[i]) continue;
          if (increment_density_)
            increment_density_->run_block(matrix.column_starts.data(), tile.locate(i), kTileWidth);
          const double* factors =
              increment_density_ ? increment_density_->get_row_output(0) : nullptr;
          double joint[kTileWidth];
          for (Index lane = 0; lane < kTileWidth; ++lane) {
            joint[lane] = weight * filtered[i] * matrix.values[tile.locate(i) + lane] *
                          (factors ? factors[lane] : 1);
            smoothed[i] += joint[lane] * ratios[lane];
          }
          for (const Index k : paths) weights(k, i) += joint[Index(states.paths(t + 1, k)) - first];
        }
      }
    };
    if (!is_last) visit_matrices(t + 1, add_tiles);
    for (Index k = 0; k < uniforms.cols(); ++k)
      states.paths(t, k) = draw_index(is_last ? filtered : &weights(k, 0), size, uniforms(t, k));
  }
}

}  // namespace rootn::filtering
