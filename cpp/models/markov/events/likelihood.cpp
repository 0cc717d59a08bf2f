#include "models/markov/events/likelihood.hpp"

#include "models/markov/events/matrix_product.hpp"
#include "models/markov/hmm/regime_labels.hpp"
#include "models/markov/hmm/regime_search.hpp"
#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kGapsPerBlock = 128, kBlocksPerState = 12;
constexpr Index kMinScreenedGaps = 200;   // fewer, or two states, are not worth interpolating
constexpr double kMaxRateTimesGap = 1e3;  // a rate times the shortest gap that is not a tie

/// Blocks from all over long data, with those where events are densest and sparsest.
Gaps select_subsample(const Gaps& gaps, int states) {
  const Index blocks = gaps.lengths.size() / kGapsPerBlock, target_count = kBlocksPerState * states;
  if (blocks < 2 * target_count) return gaps;
  const auto table = [&](const Vector& x) { return Matrix::Map(x.data(), kGapsPerBlock, blocks); };
  const Vector spans = table(gaps.lengths).colwise().sum();
  std::vector<Index> chosen(2);
  spans.minCoeff(&chosen[0]), spans.maxCoeff(&chosen[1]);
  for (Index k = 0; k < target_count; ++k) chosen.push_back(k * (blocks - 1) / (target_count - 1));
  std::ranges::sort(chosen);
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  return {table(gaps.lengths)(Eigen::placeholders::all, chosen).reshaped(),
          table(gaps.events)(Eigen::placeholders::all, chosen).reshaped()};
}

}  // namespace

EventLikelihood::EventLikelihood(const Process& process, const Gaps& gaps, bool conditional,
                                 std::vector<Swap> swaps)
    : EventLikelihood(event_chain(process, gaps), process, gaps, conditional, std::move(swaps)) {}

EventLikelihood::EventLikelihood(std::shared_ptr<const Chain> chain, const Process& process,
                                 const Gaps& gaps, bool conditional, std::vector<Swap> swaps)
    : ChainContrast(chain),
      all_(std::move(chain)),
      process_(process),
      gaps_(gaps),
      longest_(gaps.lengths.maxCoeff()),
      shortest_((gaps.lengths.array() > 0).select(gaps.lengths, kInfinity).minCoeff()),
      swaps_(std::move(swaps)),
      first_(event_chain(process, {Vector::Zero(2), Vector::Unit(2, 0)})),
      conditional_(conditional) {}

double EventLikelihood::correct_underflow(const Vector& theta, double value) const {
  if (may_underflow(process_, theta, longest_)) {
    const Initial initial(*first_, theta, 0);
    const Vector distribution = Vector::Map(initial.distribution(0), process_.states());
    if (distribution.minCoeff() >= 0)
      value = log_likelihood_in_logs(process_, gaps_, theta, distribution);
  }
  return conditional_ ? value - ChainContrast(first_).compute_value(theta) : value;
}

double EventLikelihood::compute_value(const Vector& theta) const {
  const std::optional<double> product_value = multiply_steps(*all_, theta);
  return correct_underflow(theta,
                           product_value ? *product_value : ChainContrast::compute_value(theta));
}

double EventLikelihood::compute_gradient(const Vector& theta, Vector& gradient) const {
  const double value = ChainContrast::compute_gradient(theta, gradient);
  if (Vector g; conditional_) differentiate(*first_, theta, g, nullptr), gradient -= g;
  return correct_underflow(theta, value);
}

double EventLikelihood::compute_hessian(const Vector& theta, Vector& gradient,
                                        Matrix& hessian) const {
  const double value = ChainContrast::compute_hessian(theta, gradient, hessian);
  Matrix H;
  if (Vector g; conditional_) differentiate(*first_, theta, g, &H), gradient -= g, hessian -= H;
  return correct_underflow(theta, value);
}

/// The last row only marks the end of the window.
Matrix EventLikelihood::compute_scores(const Vector& theta) const {
  const Matrix all = ChainContrast::compute_scores(theta);
  return all.middleRows(conditional_, all.rows() - conditional_ - 1);
}

/// Ties make H unbounded: a state may have a rate far above what any other gap shows.
bool EventLikelihood::is_degenerate(const Vector& theta) const {
  for (int j = 0; j < process_.states(); ++j)
    if (const int k = process_.intensities.indices(j, j);
        k >= 0 && theta[k] * shortest_ > kMaxRateTimesGap)
      return true;
  return false;
}

Vector EventLikelihood::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  Vector ordered = theta;
  for (int round = 1; round < process_.states(); ++round)
    for (const Swap& swap : swaps_) {
      const Vector rates = process_.intensities.at(ordered).diagonal();
      if (rates[swap.first] > rates[swap.second]) ordered = swap(ordered);
    }
  return feasible_set.contains(ordered) ? ordered : theta;
}

/// Sorts the gaps by their local mean, and counts events and switches per time in each state.
Vector EventLikelihood::start(const FeasibleSet& feasible_set, int k) const {
  const int n = process_.states();
  const bool exchangeable = std::ssize(swaps_) == n - 1;
  const Vector feature = -gaps_.lengths.cwiseMax(shortest_).array().log();
  std::vector<int> labels = label_regimes(feature, n, exchangeable ? k : k / 2);
  for (int& j : labels) j = exchangeable ? j : ((k % 2 ? n - 1 - j : j) + k / 4) % n;

  Vector times = Vector::Zero(n), counts = times;
  for (Index t = 0; t < feature.size(); ++t)
    times[labels[t]] += gaps_.lengths[t], counts[labels[t]] += gaps_.events[t];
  const double mean_gap = times.sum() / std::max(counts.sum(), 1.0);
  times = (counts.array() > 0 && times.array() > 0).select(times, times.array() + mean_gap);
  // Noise in the labels adds spurious transitions.
  Matrix rates = 0.5 * count_transitions(labels, n).array() + 0.3;
  rates.diagonal() = counts.cwiseMax(0.5);
  Vector theta = Vector::Constant(size(), 1.0 / n);
  process_.intensities.assign(times.cwiseInverse().asDiagonal() * rates, theta);
  return feasible_set.clamp(theta);
}

std::optional<Optimum> EventLikelihood::search_optimum(const FeasibleSet& given) const {
  const int n = process_.states();
  FeasibleSet feasible_set =
      given;  // A rate that diverges at ties stops soon after it is degenerate.
  for (int j = 0; j < n; ++j)
    if (const int k = process_.intensities.indices(j, j); k >= 0)
      feasible_set.upper[k] =
          std::min(given.upper[k], given.lower[k] + 10 * kMaxRateTimesGap / shortest_);
  const Gaps gaps = select_subsample(gaps_, n);
  const EventLikelihood sample(event_chain(process_, gaps, StepAccuracy::screening), process_, gaps,
                               conditional_, swaps_);
  const bool is_full_data = gaps.lengths.size() == gaps_.lengths.size() &&
                            (n <= 2 || gaps.lengths.size() < kMinScreenedGaps);
  return search_regimes(*this, is_full_data ? *this : sample, feasible_set, n,
                        [&](int k) { return sample.start(feasible_set, k); });
}

}  // namespace rootn::hmm
