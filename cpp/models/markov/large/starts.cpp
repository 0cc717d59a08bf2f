#include "models/markov/large/starts.hpp"

#include <numeric>

#include "base/parallel.hpp"
#include "models/markov/large/clustering.hpp"
#include "models/markov/large/features.hpp"

namespace rootn::hmm::large {
namespace {

struct StartOptions {
  /// Successive starts average the features over these radii. One row says little about its state
  /// if it is a category, or comes from a mixture.
  static constexpr int kPeriod = 4;
  int radii[kPeriod] = {0, 1, 3, 2}, noisy_radii[kPeriod] = {2, 1, 3, 0};
  /// This start of each period clusters the magnitudes.
  int magnitude_index = 2;
  /// The later periods alternate with plain k-means, whose results vary more.
  int oversampling = 3;
  double min_component_occupancy = 0.01;
  int max_relabelling_passes = 4;
};
constexpr StartOptions kStartOptions;

/// Divides each sequence equally among the states in order, as suits a left-to-right chain.
std::vector<int> label_by_time(const Chain& chain) {
  std::vector<int> labels;
  for (Index k = 0; k < chain.sequences(); ++k)
    for (Index t = 0, length = chain.offsets[k + 1] - chain.offsets[k]; t < length; ++t)
      labels.push_back(t * chain.states / length);
  return labels;
}

/// Assigns each category to a random state, as suits states that do not persist.
std::vector<int> label_by_category(const Model& model, Random& random) {
  std::vector<int> states(model.get_emission().rows), labels(model.chain->rows());
  for (int& state : states) state = random.draw_index(model.chain->states);
  for (Index t = 0; t < std::ssize(labels); ++t) labels[t] = states[model.get_emission().row(t)];
  return labels;
}

Matrix count_transitions(const Chain& chain, const std::vector<int>& labels) {
  Matrix counts = Matrix::Constant(chain.states, chain.states, kTransitionPseudocount);
  for (Index k = 0; k < chain.sequences(); ++k)
    for (Index t = chain.offsets[k] + 1; t < chain.offsets[k + 1]; ++t)
      ++counts(labels[t - 1], labels[t]);
  return counts;
}

/// Renumbers clusters, so that as many of their transitions as possible are allowed. The states
/// are filled in order, and pairs are then exchanged while that helps.
void match_structure(const Chain& chain, std::vector<int>& labels) {
  const int n = chain.states;
  const Matrix counts = count_transitions(chain, labels);
  std::vector<int> clusters(n), states(n);
  std::iota(clusters.begin(), clusters.end(), 0);
  const auto count_allowed = [&](int state, int other_count) {
    double total = 0;
    for (int k = chain.out_of.starts[state]; k < chain.out_of.starts[state + 1]; ++k)
      if (const int j = chain.out_of.links[k].state; j != state && j < other_count)
        total += counts(clusters[state], clusters[j]);
    for (int k = chain.into.starts[state]; k < chain.into.starts[state + 1]; ++k)
      if (const int j = chain.into.links[k].state; j != state && j < other_count)
        total += counts(clusters[j], clusters[state]);
    return total;
  };
  const auto swap_if_better = [&](int a, int b, const auto& compute_score) {
    const double before = compute_score();
    std::swap(clusters[a], clusters[b]);
    if (!(compute_score() > before)) std::swap(clusters[a], clusters[b]);
  };
  std::swap(clusters[0], clusters[labels[0]]);
  for (int a = 1; a < n; ++a)
    for (int b = a + 1; b < n; ++b) swap_if_better(a, b, [&] { return count_allowed(a, a); });
  for (int pass = 0; pass < kStartOptions.max_relabelling_passes; ++pass)
    for (int a = 0; a < n; check_interrupt(), ++a)
      for (int b = 0; b < a; ++b)
        swap_if_better(a, b, [&] { return count_allowed(a, n) + count_allowed(b, n); });
  for (int j = 0; j < n; ++j) states[clusters[j]] = j;
  for (int& label : labels) label = states[label];
}

}  // namespace

StartGenerator::StartGenerator(const Model& searched_model)
    : model(searched_model), coordinates_(model), features_(compute_features(model)) {}

const RowTable& StartGenerator::get_features(bool are_magnitudes) const {
  if (!are_magnitudes || model.category_count) return features_;
  std::call_once(has_magnitudes_, [&] { magnitudes_ = compute_magnitude_features(model); });
  return *magnitudes_;
}

std::vector<int> StartGenerator::label_rows(int index, Random& random) const {
  const StartOptions& options = kStartOptions;
  const Chain& chain = *model.chain;
  const int n = chain.states, kind = index % options.kPeriod;
  if (n == 1) return std::vector<int>(chain.rows());
  const bool has_structure = std::ssize(chain.entries) < n * n;
  if (has_structure && index == 1) return label_by_time(chain);
  if (model.category_count && index >= options.kPeriod && index % 3 == 0)
    return label_by_category(model, random);
  const bool is_noisy = model.category_count || model.get_emission().component_count > 1;
  const int radius = (is_noisy ? options.noisy_radii : options.radii)[kind];
  const RowTable& features = get_features(kind == options.magnitude_index);
  const int oversampling = index / options.kPeriod % 2 ? 1 : options.oversampling;
  std::vector<int> labels = radius ? cluster_rows(smooth_features(features, chain.offsets, radius),
                                                  n, oversampling, random)
                                   : cluster_rows(features, n, oversampling, random);
  if (has_structure) match_structure(chain, labels);
  return labels;
}

void StartGenerator::assign_components(const Matrix& occupancy, int state, Random& random,
                                       Matrix& component_counts) const {
  const int count = model.get_emission().component_count;
  if (count == 1) {
    component_counts.col(state) = occupancy.col(state);
    return;
  }
  std::vector<Index> rows;
  for (Index t = 0; t < occupancy.rows(); ++t)
    if (occupancy(t, state) > kStartOptions.min_component_occupancy) rows.push_back(t);
  const std::vector<int> labels =
      cluster_rows(features_.select_rows(rows), count, kStartOptions.oversampling, random);
  std::fill_n(&component_counts(0, state * count), occupancy.rows() * count, 0);
  for (std::size_t s = 0; s < rows.size(); ++s)
    component_counts(rows[s], state * count + labels[s]) = occupancy(rows[s], state);
}

Vector StartGenerator::estimate_parameters(const Evaluator& evaluator, const Vector& theta,
                                           Matrix component_counts,
                                           const Matrix& transition_counts) const {
  Statistics statistics;
  evaluator.estimate_parameters(std::move(component_counts), transition_counts, statistics);
  return coordinates_.get_estimates(statistics, theta);
}

Vector StartGenerator::generate_start(int index, Evaluator& evaluator) const {
  const Chain& chain = *model.chain;
  const int n = chain.states;
  Random random(index);
  const std::vector<int> labels = label_rows(index, random);
  const double spill = model.category_count ? kDiscreteSpill : 0;
  Matrix occupancy = Matrix::Constant(chain.rows(), n, spill / n);
  for (Index t = 0; t < chain.rows(); ++t) occupancy(t, labels[t]) += 1 - spill;
  if (const int count = model.get_emission().component_count; count > 1) {
    Matrix component_counts(chain.rows(), n * count);
    for (int j = 0; j < n; ++j) assign_components(occupancy, j, random, component_counts);
    occupancy = std::move(component_counts);
  }
  evaluator.evaluate_terms(model.domain->guess);
  return estimate_parameters(evaluator, model.domain->guess, std::move(occupancy),
                             count_transitions(chain, labels));
}

}  // namespace rootn::hmm::large
