#include "models/markov/hmm/initial_points.hpp"

#include <numeric>
#include <random>
#include <utility>

#include "models/markov/hmm/regime_labels.hpp"
#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm {
namespace {

/// The starts vary at random in each respect that can decide which maximum EM reaches. The
/// probabilities only balance the variants.
struct InitialPointOptions {
  /// Clustering on more of the pooled fit's scores costs more and separates no better.
  Index max_score_features = 32;
  /// Enough for quantiles to within a few percent.
  Index quantile_sample_size = 512;
  /// The first starts partition by the observation, by its moving average over this half-width, and
  /// by the moving average of its magnitude. They cover states that differ in level or in spread.
  int fixed_start_count = 3, fixed_half_width = 3;
  /// The next start, and then one in this many, partitions by time, as a left-to-right chain does.
  int temporal_period = 8;
  /// The probability that a feature mixes two columns.
  double mixing_probability = 0.3;
  /// The probability of clustering on scores, with and without a moving average. A score in one row
  /// is noisy.
  double smoothed_score_probability = 0.6, score_probability = 0.2;
  /// The fraction of each row that is spread over all states: a sharp and a soft variant, for a
  /// partition and for a perturbation. Sharp starts find narrow states, and soft ones overlapping
  /// states.
  double partition_smoothing[2] = {0.01, 0.15}, perturbation_smoothing[2] = {1e-4, 0.02};
  /// One perturbation in this many takes the densest band of rows, which finds a narrow state.
  int densest_band_period = 5;
  /// The probability that a perturbation takes rows from all states, not from one.
  double all_states_probability = 0.15;

  /// The range of a random state's width, in standard deviations of the data.
  double min_narrow_width = 0.05, min_broad_width = 0.2, max_width = 2;
  /// The weight that a random state gives to distant rows, for a width of 1.
  double background_weight = 1e-3;
  /// The fraction of a persistent or periodic transition matrix, or of the state probabilities of
  /// an optimum, that is kept. The rest lets EM open the other transitions.
  double retained_fraction = 0.88;
  /// Powers of exponential variables give random probabilities of which a few dominate.
  double sparsity_exponent = 3;

  /// The probability that a mixture component comes from another state's, if one was drawn.
  double component_transfer_probability = 0.6;
  /// The least width of a new component, in standard deviations of the data.
  double min_component_width = 0.02;
  /// Rows in a state's tail are weighted by their inverse density, up to this logarithm.
  double max_log_tail_weight = 4;
  /// The fraction of the way to the pooled fit, which reopens the transitions that are 0.
  double component_move_smoothing = 0.01;
};
constexpr InitialPointOptions kStartOptions;

/// Labels the rows by where they fall among the given quantiles.
std::vector<int> label_by_quantiles(const Vector& x, const std::vector<double>& levels) {
  std::vector<double> sample(std::min(x.size(), kStartOptions.quantile_sample_size)), cuts;
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = x[i * x.size() / sample.size()];
  std::ranges::sort(sample);
  for (const double level : levels) cuts.push_back(sample[level * (sample.size() - 1)]);
  std::vector<int> labels(x.size());
  for (const double value : cuts)
    for (Index t = 0; t < x.size(); ++t) labels[t] += x[t] > value;
  return labels;
}

/// The fraction of a sorted sample that lies below its narrowest band of the given fraction.
double find_densest_band(const std::vector<double>& sample, double fraction) {
  const Index size = sample.size(), count = fraction * (size - 1);
  const auto all = Vector::Map(sample.data(), size);
  Index first;
  (all.tail(size - count) - all.head(size - count)).minCoeff(&first);
  return double(first) / size;
}

}  // namespace

/// The same numbers on every platform, which the standard's distributions do not promise.
class InitialPoints::Random {
 public:
  explicit Random(int seed) : engine_(1 + seed * 2654435761u % 2147483646) { engine_.discard(3); }
  double draw_uniform() { return double(engine_()) / (engine_.max() + 1.0); }
  double draw_exponential() { return -std::log(draw_uniform()); }
  Index draw_index(Index n) { return draw_uniform() * n; }
  int draw_window(Index rows) {
    return std::exp(draw_uniform() * std::log(std::clamp<Index>(rows / 20, 2, 64)));
  }

 private:
  std::minstd_rand engine_;
};

InitialPoints::InitialPoints(const Model& model, const Em& em)
    : model_(model),
      em_(em),
      rows_(model.chain->rows()),
      n_(model.chain->states),
      observed_(model.hints->observed) {
  const FormulaTerm& emission = model.emission();
  const RowMatrix score_table = tabulate(emission, em.pooled(), Quantity::derivatives);
  Index scores = 0;
  while (scores < std::min(score_table.cols(), kStartOptions.max_score_features) &&
         emission.derivatives[scores].output == emission.derivatives[0].output)
    ++scores;
  features_.resize(rows_, observed_ + scores);
  for (Index c = 0; c < features_.cols(); ++c) {
    auto x = features_.col(c).array();
    for (Index t = 0; t < rows_; ++t)
      x[t] = c < observed_ ? emission.datum(c, t) : score_table(emission.row(t), c - observed_);
    const auto is_observed = x.isFinite().eval();
    x = is_observed.select(x - is_observed.select(x, 0).sum() / is_observed.count(), 0);
    if (const double top = x.abs().maxCoeff(); top > 0) x /= top, x /= std::sqrt(x.square().mean());
    // Rounding makes the features the same in any units, and a small hash then breaks ties.
    x = (x * 0x1p16).rint() * 0x1p-16;
    for (Index t = 0; t < rows_; ++t) x[t] += 0x1p-37 * (t * 2654435761 % (1 << 20));
  }
}

/// The first observation for k = 0, its magnitude for k = 1, and else one or two random features.
Vector InitialPoints::draw_feature(int k, int window, Random& random) const {
  if (k == 0) return compute_moving_average(features_.col(0), window);
  if (k == 1) return compute_moving_average(features_.col(0).cwiseAbs(), window);
  Vector x = features_.col(random.draw_index(features_.cols()));
  if (random.draw_uniform() < kStartOptions.mixing_probability)
    x += (2 * random.draw_uniform() - 1) * features_.col(random.draw_index(features_.cols()));
  return compute_moving_average(x, window);
}

/// k-means, from centres drawn in proportion to their squared distance from earlier ones.
std::vector<int> InitialPoints::cluster_rows(int window, Random& random) const {
  const bool by_scores = features_.cols() > observed_ &&
                         random.draw_uniform() < (window ? kStartOptions.smoothed_score_probability
                                                         : kStartOptions.score_probability);
  Matrix x =
      by_scores ? features_.rightCols(features_.cols() - observed_) : features_.leftCols(observed_);
  for (Index c = 0; c < x.cols(); ++c) x.col(c) = compute_moving_average(x.col(c), window);
  std::vector<int> labels(rows_);
  Matrix centres(n_, x.cols());
  Vector nearest = Vector::Constant(rows_, 1e100), distance(rows_);
  const auto assign_nearest = [&](int j) {
    distance.setZero();
    for (Index c = 0; c < x.cols(); ++c)
      distance.array() += (x.col(c).array() - centres(j, c)).square();
    for (Index t = 0; t < rows_; ++t) labels[t] = distance[t] < nearest[t] ? j : labels[t];
    nearest = nearest.cwiseMin(distance);
  };
  for (int j = 0; j < n_; ++j) {
    Index t = 0;
    for (double left = random.draw_uniform() * nearest.sum(); t + 1 < rows_ && left > nearest[t];)
      left -= nearest[t++];
    centres.row(j) = x.row(t);
    assign_nearest(j);
  }
  for (Index round = random.draw_index(4); round > 0; --round) {
    Vector sizes = Vector::Constant(n_, 1e-9);
    centres *= 1e-9;
    for (Index t = 0; t < rows_; ++t) sizes[labels[t]] += 1;
    for (Index c = 0; c < x.cols(); ++c)
      for (Index t = 0; t < rows_; ++t) centres(labels[t], c) += x(t, c);
    centres.array().colwise() /= sizes.array();
    nearest.setConstant(1e100);
    for (int j = 0; j < n_; ++j) assign_nearest(j);
  }
  return labels;
}

/// Fits the parameters to state probabilities, of which the fraction `smoothing` is spread first.
Vector InitialPoints::fit_parameters(Matrix probabilities, double smoothing,
                                     const Vector& initial_theta) const {
  Matrix P(n_, n_);
  for (int i = 0; i < n_; ++i)
    for (int j = 0; j < n_; ++j)
      P(i, j) =
          0.5 + probabilities.col(i).head(rows_ - 1).dot(probabilities.col(j).tail(rows_ - 1));
  P.array().colwise() /= P.rowwise().sum().array();
  P = (1 - smoothing) * P.array() + smoothing / n_;
  // Spreading in proportion to occupancy affects a small state no more than a large one.
  const Vector occupancy = (probabilities.colwise().sum().array() + 1) / rows_;
  for (int j = 0; j < n_; ++j)
    probabilities.col(j) =
        (1 - smoothing) * probabilities.col(j).array() + smoothing * occupancy[j];
  return em_.fit(em_.compute_counts(std::move(probabilities), P), initial_theta);
}

Vector InitialPoints::generate_from_partition(int k) const {
  Random random(k);
  const int fixed_count = kStartOptions.fixed_start_count;
  const bool is_fixed = k < fixed_count,
             is_temporal = k % kStartOptions.temporal_period == fixed_count;
  std::vector<double> levels(n_ - 1);
  for (int j = 1; j < n_; ++j)
    levels[j - 1] = k <= fixed_count ? double(j) / n_ : random.draw_uniform();
  const int window = k == 0                        ? 0
                     : is_fixed                    ? kStartOptions.fixed_half_width
                     : random.draw_uniform() < 0.5 ? 0
                                                   : random.draw_window(rows_);
  std::vector<int> labels;
  if (is_fixed) {
    labels = label_by_quantiles(draw_feature(k % 2, window, random), levels);
  } else if (is_temporal) {
    const auto& offsets = model_.chain->offsets;
    Vector time(rows_);
    for (std::size_t s = 1; s < offsets.size(); ++s)
      time.segment(offsets[s - 1], offsets[s] - offsets[s - 1]).setLinSpaced(0, 1);
    labels = label_by_quantiles(time, levels);
  } else {
    labels = k % 2 ? label_by_quantiles(draw_feature(k, window, random), levels)
                   : cluster_rows(window, random);
  }
  // States that are not exchangeable are assigned to the groups of rows in random order.
  std::vector<int> state(n_);
  std::iota(state.begin(), state.end(), 0);
  if (std::ssize(model_.hints->swaps) < n_ - 1 && k > 1 && !is_temporal)
    for (int j = 1; j < n_; ++j) std::swap(state[j], state[random.draw_index(j + 1)]);
  Matrix probabilities = Matrix::Zero(rows_, n_);
  for (Index t = 0; t < rows_; ++t) probabilities(t, state[labels[t]]) = 1;
  return fit_parameters(std::move(probabilities),
                        kStartOptions.partition_smoothing[random.draw_uniform() >= 0.5],
                        em_.pooled());
}

/// A normal kernel around the observations in row `centre`.
Vector InitialPoints::weight_rows_near(Index centre, double width) const {
  Vector exponents = Vector::Zero(rows_);
  for (Index c = 0; c < observed_; ++c)
    exponents.array() -=
        (features_.col(c).array() - features_(centre, c)).square() / (2 * width * width);
  return exponents.array().exp();
}

Vector InitialPoints::generate_random(int k) const {
  Random random(k + 2000003);
  const double width = std::sqrt(observed_) * (0.2 + 0.6 * random.draw_uniform());
  Matrix probabilities(rows_, n_), P(n_, n_);
  for (int j = 0; j < n_; ++j)
    probabilities.col(j) =
        weight_rows_near(random.draw_index(rows_), width).array() + kStartOptions.background_weight;
  for (double& entry : P.reshaped()) entry = 0.05 + random.draw_exponential();
  P.array().colwise() /= P.rowwise().sum().array();
  return em_.fit(em_.compute_counts(std::move(probabilities), P), em_.pooled());
}

Vector InitialPoints::draw_state_weights(double min_width, Random& random) const {
  const double width =
      min_width * std::pow(kStartOptions.max_width / min_width, random.draw_uniform());
  // The distant rows must add less to the variance than the kernel has.
  const double background = kStartOptions.background_weight * std::pow(std::min(width, 1.0), 3);
  return weight_rows_near(random.draw_index(rows_), std::sqrt(observed_) * width).array() +
         background;
}

/// Random state probabilities for each of some ranges of one column. A state can then hold values
/// that are far apart, as one that emits categories or a mixture does.
Matrix InitialPoints::draw_value_groups(Random& random) const {
  std::vector<double> levels(2 * n_ + random.draw_index(6 * n_));
  for (double& level : levels) level = random.draw_uniform();
  // Rounding removes the hash that breaks ties, so equal values stay together.
  const Vector x = (features_.col(random.draw_index(observed_)).array() * 0x1p16).floor();
  const std::vector<int> groups = label_by_quantiles(x, levels);
  Matrix by_group(levels.size() + 1, n_), probabilities(rows_, n_);
  for (double& entry : by_group.reshaped())
    entry = std::pow(random.draw_exponential(), kStartOptions.sparsity_exponent);
  by_group.array().colwise() /= by_group.rowwise().sum().array();
  for (int j = 0; j < n_; ++j)
    for (Index t = 0; t < rows_; ++t)
      probabilities(t, j) = by_group(groups[t], j) + kStartOptions.background_weight;
  return probabilities;
}

/// A matrix that is near the identity, a permutation or a sparse matrix, or has no structure.
Matrix InitialPoints::draw_transition_matrix(Random& random) const {
  enum Form { persistent, periodic, sparse, dense, form_count };
  const Index form = random.draw_index(form_count);
  const auto draw_rows = [&](double exponent) {
    Matrix P(n_, n_);
    for (double& entry : P.reshaped()) entry = std::pow(random.draw_exponential(), exponent);
    P.array().colwise() /= P.rowwise().sum().array();
    return P;
  };
  if (form == dense) return draw_rows(1);
  Matrix pattern = Matrix::Identity(n_, n_);
  if (form == sparse) pattern = draw_rows(kStartOptions.sparsity_exponent);
  if (form == periodic)
    for (int j = 1; j < n_; ++j) pattern.col(j).swap(pattern.col(random.draw_index(j + 1)));
  return kStartOptions.retained_fraction * pattern +
         (1 - kStartOptions.retained_fraction) * draw_rows(1);
}

Vector InitialPoints::generate_structured(int k) const {
  Random random(k + 3000017);
  enum Kind { broad, narrow, grouped, kind_count };
  const int kind = k % kind_count;
  Matrix probabilities = kind == grouped ? draw_value_groups(random) : Matrix(rows_, n_);
  for (int j = 0; j < n_ && kind != grouped; ++j)
    probabilities.col(j) = draw_state_weights(
        kind == broad ? kStartOptions.min_broad_width : kStartOptions.min_narrow_width, random);
  return em_.fit(em_.compute_counts(std::move(probabilities), draw_transition_matrix(random)),
                 em_.pooled());
}

Matrix InitialPoints::compute_smoothed_probabilities(const Vector& theta) const {
  Matrix probabilities(rows_, n_);
  // A transition probability of 0 often needs extended exponents, which are slow.
  compute_state_probabilities(EvaluatedChain(*model_.chain, em_.make_interior(theta)),
                              StateProbabilityKind::smoothed, probabilities.data());
  return probabilities;
}

Vector InitialPoints::redraw_transitions(const Vector& theta, int k) const {
  Random random(k + 4000037);
  Matrix probabilities = compute_smoothed_probabilities(theta);
  const double retained = kStartOptions.retained_fraction;
  for (auto column : probabilities.colwise())
    column = retained * column.array() + (1 - retained) * column.mean();
  if (k % 2)
    probabilities.col(k / 2 % n_) = draw_state_weights(kStartOptions.min_narrow_width, random);
  return em_.fit(em_.compute_counts(std::move(probabilities), draw_transition_matrix(random)),
                 em_.pooled());
}

Vector InitialPoints::move_component(const Vector& theta, int k) const {
  Random random(k + 5000011);
  const std::vector<MixtureComponent>& components = model_.hints->components;
  const MixtureComponent &target = components[random.draw_index(components.size())],
                         &source = components[random.draw_index(components.size())];
  Vector result = theta;
  const double fraction = random.draw_uniform();
  for (const int j : target.weights) result[j] += fraction * (em_.pooled()[j] - result[j]);
  if (source.state != target.state && source.family == target.family &&
      random.draw_uniform() < kStartOptions.component_transfer_probability) {
    const bool is_exchange = random.draw_uniform() < 0.5;
    for (std::size_t a = 0; a < target.parameters.size(); ++a) {
      result[target.parameters[a]] = theta[source.parameters[a]];
      if (is_exchange) result[source.parameters[a]] = theta[target.parameters[a]];
    }
    return em_.make_interior(result, kStartOptions.component_move_smoothing);
  }

  // The new component fits the rows near one that the state probably emitted.
  Matrix probabilities = compute_smoothed_probabilities(theta);
  auto occupancy = probabilities.col(target.state);
  occupancy.array() += kStartOptions.background_weight;
  Index centre = 0;
  const bool is_tail = random.draw_uniform() < 0.5;  // where a small component gains most
  Vector weights = occupancy;
  if (is_tail) {
    const RowMatrix logs = tabulate(model_.emission(), theta, Quantity::values);
    const double max_log = logs.col(target.state).maxCoeff();
    for (Index t = 0; t < rows_; ++t)
      weights[t] *= std::exp(std::min(max_log - logs(model_.emission().row(t), target.state),
                                      kStartOptions.max_log_tail_weight));
  }
  for (double left = random.draw_uniform() * weights.sum();
       centre + 1 < rows_ && left > weights[centre];)
    left -= weights[centre++];
  const double width = kStartOptions.min_component_width *
                       std::pow(1 / kStartOptions.min_component_width, random.draw_uniform());
  occupancy.array() *= weight_rows_near(centre, std::sqrt(observed_) * width).array();
  const Vector moments = em_.estimate_by_moments(
      em_.compute_counts(std::move(probabilities), Matrix::Constant(n_, n_, 1.0 / n_)), theta);
  for (const int j : target.parameters) result[j] = moments[j];
  return em_.make_interior(result, kStartOptions.component_move_smoothing);
}

Vector InitialPoints::perturb_optimum(const Vector& theta, int k) const {
  Random random(k + 1000003);
  Matrix probabilities = compute_smoothed_probabilities(theta);
  const int merged = k % n_, split = (merged + 1 + k / n_ % (n_ - 1)) % n_;

  // Each row of the merged state goes to the other state with the highest density.
  const RowMatrix logs = tabulate(model_.emission(), theta, Quantity::values);
  const bool uses_all_states = random.draw_uniform() < kStartOptions.all_states_probability;
  for (Index t = 0; t < rows_; ++t) {
    const auto row = logs.row(model_.emission().row(t));
    int recipient = split;
    for (int j = 0; j < n_; ++j)
      if (j != merged && row[j] > row[recipient]) recipient = j;
    probabilities(t, recipient) += std::exchange(probabilities(t, merged), 0);
  }

  // That state then takes the densest band of rows, or a band of a feature, perhaps lagged.
  const bool uses_densest_band =
      k % kStartOptions.densest_band_period == kStartOptions.densest_band_period / 2;
  const double variant = uses_densest_band ? 0.5 : random.draw_uniform();
  Vector x = uses_densest_band
                 ? features_.col(random.draw_index(observed_))
                 : draw_feature(k < n_ * (n_ - 1) ? 0 : 2,
                                variant < 0.3 ? random.draw_window(rows_) : 0, random);
  if (variant > 0.8)
    std::rotate(x.data(), x.data() + (variant > 0.9 ? 1 : rows_ - 1), x.data() + rows_);
  const Vector donor = uses_all_states ? Vector::Ones(rows_) : Vector(probabilities.col(split));
  std::vector<double> sample;
  const double spacing = donor.sum() / kStartOptions.quantile_sample_size;
  double passed = 0;
  for (Index t = 0; t < rows_; ++t)
    for (passed += donor[t]; passed > spacing && spacing > 0; passed -= spacing)
      sample.push_back(x[t]);
  if (sample.empty()) return generate_from_partition(k);
  std::ranges::sort(sample);
  const double width = uses_densest_band ? 0.1 + 0.2 * random.draw_uniform()
                                         : 0.5 * std::pow(std::min(1.0, 6 / donor.sum()),
                                                          std::pow(random.draw_uniform(), 2));
  const double band_start =
      uses_densest_band ? find_densest_band(sample, width)
                        : std::clamp(2 * random.draw_uniform() - 0.5, 0.0, 1.0) * (1 - width);
  const double low = sample[band_start * (sample.size() - 1)];
  const double high = sample[std::min(1.0, band_start + width) * (sample.size() - 1)];
  for (Index t = 0; t < rows_; ++t) {
    if (x[t] < low || x[t] > high) continue;
    for (int j = 0; j < n_; ++j)
      if (j == split || (uses_all_states && j != merged))
        probabilities(t, merged) += 0.9 * probabilities(t, j), probabilities(t, j) *= 0.1;
  }
  return fit_parameters(std::move(probabilities),
                        kStartOptions.perturbation_smoothing[random.draw_uniform() >= 0.5], theta);
}

}  // namespace rootn::hmm
