#include "models/markov/large/moves.hpp"

#include <numeric>
#include <utility>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/markov/large/kernels.hpp"
#include "numerics/array_math.hpp"

namespace rootn::hmm::large {
namespace {

struct MoveOptions {
  /// A state's direction of division comes from this many of the rows that it mostly explains.
  Index max_sample_size = 500;
  double min_occupancy = 0.3;
  int power_iterations = 6;
  /// Dividing a normal distribution in two loses 0.19 per row. A smaller loss suggests two modes.
  double unimodal_loss = 0.16;
  /// One move in this many divides by magnitude, or clusters a mixture's components again.
  int variant_period = 4;
  /// A row that only one state explains counts as this much evidence for the state.
  double max_row_evidence = 8;
};
constexpr MoveOptions kMoveOptions;

/// A hyperplane that divides the rows of one state.
struct Division {
  Vector center, direction;
  double correlation = 0;  // of successive rows along the direction
  double gain = 0;         // an approximate increase of H

  double project(const RowTable& features, Index t) const {
    double sum = 0;
    for (Index d = 0; d < center.size(); ++d)
      sum += (features.get_row(t)[d] - center[d]) * direction[d];
    return sum;
  }
};

/// Two states that were fitted as one make its rows bimodal, and successive ones correlated. Only
/// the latter is informative for categories.
Division find_division(const RowTable& features, const double* occupancy, bool is_categorical,
                       Random& random) {
  const MoveOptions& options = kMoveOptions;
  const Index size = features.get_column_count();
  std::vector<Index> rows;
  for (Index t = 0; t + 1 < features.get_row_count(); ++t)
    if (occupancy[t] > options.min_occupancy) rows.push_back(t);
  Division division{Vector::Zero(size), Vector(size)};
  for (double& entry : division.direction) entry = random.draw_uniform() - 0.5;
  if (rows.empty()) return division;
  const Index count = std::min<Index>(rows.size(), options.max_sample_size);
  const auto get_row = [&](Index s) { return rows[s * rows.size() / count]; };
  for (Index s = 0; s < count; ++s)
    for (Index d = 0; d < size; ++d) division.center[d] += features.get_row(get_row(s))[d] / count;
  Matrix residuals(size, 2 * count);  // of each row, and of the next one if it is in the state
  for (Index s = 0; s < 2 * count; ++s) {
    const Index t = get_row(s / 2) + s % 2;
    const double weight = occupancy[t] > options.min_occupancy;
    for (Index d = 0; d < size; ++d)
      residuals(d, s) = weight * (features.get_row(t)[d] - division.center[d]);
  }

  Vector x;
  for (int iteration = 0;; ++iteration) {
    division.direction *= 1 / std::max(division.direction.norm(), 1e-300);
    x = multiply_transposed(residuals, division.direction);
    if (iteration == options.power_iterations) break;
    for (Index s = 0; s < 2 * count; s += 2)
      x[s + 1] = std::exchange(x[s], x[s + 1] + 2 * !is_categorical * x[s]);
    division.direction = multiply_vector(residuals, x);
  }
  double squares = 0, products = 0, upper_count = 0, upper_sum = 0;
  for (Index s = 0; s < 2 * count; s += 2) {
    squares += x[s] * x[s], products += x[s] * x[s + 1];
    if (x[s] > 0) ++upper_count, upper_sum += x[s];
  }
  const double share = upper_count / count;
  if (!(share > 0 && share < 1)) return division;
  division.correlation = products / squares;
  const double explained = upper_sum * upper_sum / (upper_count * (1 - share) * squares);
  const double bimodal_gain = -std::log(std::max(1 - explained, 1e-6)) / 2 +
                              share * std::log(share) + (1 - share) * std::log(1 - share);
  division.gain =
      rows.size() * (division.correlation * division.correlation / 2 +
                     !is_categorical * std::max(bimodal_gain + options.unimodal_loss, 0.0));
  return division;
}

/// The states in ascending order of their `keys`.
std::vector<int> sort_states(const std::vector<double>& keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int j) { return keys[j]; });
  return order;
}

}  // namespace

MoveGenerator::MoveGenerator(const StartGenerator& starts, Evaluator& evaluator, Vector theta)
    : starts_(starts), evaluator_(evaluator), theta_(std::move(theta)) {
  Statistics statistics;
  evaluator.compute_statistics(theta_, statistics);
  occupancy_ = evaluator.compute_occupancy();
  transition_counts_ = evaluator.get_transition_counts();
  const Index n = occupancy_.cols(), row_count = occupancy_.rows();
  std::vector<double> removal_losses(n), division_losses(n);
  parallel_for(n, 20.0 * occupancy_.size(), [&](Index j) {
    // The loss from forbidding the state at each row alone, discounted for a state that is large.
    const double* const occupancy = &occupancy_(0, j);
    const double min_remainder = std::exp(-kMoveOptions.max_row_evidence);
    double loss = 0, total = 1;
    for (Index t = 0; t < row_count; total += occupancy[t++])
      loss +=
          occupancy[t] < 0.1 ? occupancy[t] : -std::log(std::max(1 - occupancy[t], min_remainder));
    removal_losses[j] = loss / std::sqrt(total);
    Random random(j);
    division_losses[j] =
        -find_division(starts.get_features(false), occupancy, starts.model.category_count, random)
             .gain;
  });
  removal_order_ = sort_states(removal_losses), division_order_ = sort_states(division_losses);
}

Vector MoveGenerator::generate_move(int index) const {
  const int n = occupancy_.cols(), period = kMoveOptions.variant_period;
  const bool is_variant = index % period == period - 1;
  if (is_variant && starts_.model.get_emission().component_count > 1) {
    const int state = division_order_[index / period % n];
    return apply_move(state, state, false, index);
  }
  // The pairs of ranks, in order of their sum.
  int removal_rank = is_variant ? index / period : index - index / period, rank_sum = 0;
  while (removal_rank > rank_sum) removal_rank -= ++rank_sum;
  const int removed = removal_order_[removal_rank % n];
  std::vector<int> candidates = division_order_;
  std::erase(candidates, removed);
  return apply_move(removed, candidates[(rank_sum - removal_rank) % (n - 1)], is_variant, index);
}

Vector MoveGenerator::replace_state(int state, int attempt) const {
  std::vector<int> candidates = division_order_;
  if (starts_.model.get_emission().component_count > 1 && attempt % 2 == 0) candidates = {state};
  if (candidates.size() > 1) std::erase(candidates, state);
  return apply_move(state, candidates[attempt / 2 % candidates.size()], false, attempt);
}

/// If the two states are equal, only the components of that state's mixture change.
Vector MoveGenerator::apply_move(int removed, int divided, bool uses_magnitudes, int seed) const {
  const Model& model = starts_.model;
  const Index n = occupancy_.cols(), row_count = occupancy_.rows();
  Random random(seed);
  Matrix occupancy = occupancy_, counts = transition_counts_, component_counts;
  const auto compute_overlap = [&](Index a, Index b, Index lag) {
    return compute_dot_product(&occupancy(0, a), &occupancy(lag, b), row_count - lag);
  };
  if (removed != divided) {
    int partner = divided;
    double max_overlap = 0;
    for (int j = 0; j < n; ++j)
      if (const double overlap = compute_overlap(removed, j, 0);
          j != removed && overlap > max_overlap)
        partner = j, max_overlap = overlap;
    for (Index t = 0; t < row_count; ++t) occupancy(t, partner) += occupancy(t, removed);
    for (Index j = 0; j < n; ++j) counts(partner, j) += counts(removed, j);
    for (Index j = 0; j < n; ++j) counts(j, partner) += counts(j, removed);

    const RowTable& features = starts_.get_features(uses_magnitudes);
    double* const weights = &occupancy(0, divided);
    const Division division = find_division(features, weights, model.category_count, random);
    std::vector<double> projections(row_count + 2);
    for (Index t = 0; t < row_count; ++t)
      if (weights[t] > kMinRowWeight)
        projections[t + 1] = weights[t] * division.project(features, t);
    const bool is_noisy =
        model.category_count || uses_magnitudes || model.get_emission().component_count > 1;
    const double smoothing =
        is_noisy ? std::copysign(1, division.correlation) : division.correlation;
    const double spill = model.category_count ? kDiscreteSpill : 0;
    for (Index t = 0; t < row_count; ++t) {
      const bool is_upper =
          projections[t + 1] + smoothing * (projections[t] + projections[t + 2]) > 0;
      occupancy(t, removed) = weights[t] * (is_upper ? 1 - spill : spill);
      weights[t] -= occupancy(t, removed);
    }
    for (const int state : {removed, divided})
      for (Index j = 0; j < n; ++j) {
        counts(state, j) = compute_overlap(state, j, 1) + kTransitionPseudocount;
        counts(j, state) = compute_overlap(j, state, 1) + kTransitionPseudocount;
      }
  }
  evaluator_.split_occupancy(occupancy, component_counts);
  starts_.assign_components(occupancy, removed, random, component_counts);
  if (removed != divided) starts_.assign_components(occupancy, divided, random, component_counts);
  return starts_.estimate_parameters(evaluator_, theta_, std::move(component_counts), counts);
}

}  // namespace rootn::hmm::large
