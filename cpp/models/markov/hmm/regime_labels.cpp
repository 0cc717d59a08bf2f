#include "models/markov/hmm/regime_labels.hpp"

#include <algorithm>

namespace rootn::hmm {
namespace {

/// Of the moving average in successive attempts. They suit regimes that last 1 to 100 rows.
constexpr Index kHalfWidths[] = {2, 0, 8, 32};

/// In the first attempts, k-means from equal groups. In later ones, quasi-random quantiles.
std::vector<double> choose_cuts(Vector sorted, int regime_count, int k) {
  std::sort(sorted.begin(), sorted.end());
  const Index rows = sorted.size();
  const bool uses_k_means = k < std::ssize(kHalfWidths);
  std::vector<double> cuts;
  for (int j = 1; j < regime_count; ++j) {
    const double u = std::fmod(k * std::sqrt(4 * j + 1.0 + (j > 1)) / 2, 1);
    const double level =
        uses_k_means ? double(j) / regime_count : 0.02 + 0.96 * u * u * (3 - 2 * u);
    cuts.push_back(sorted[Index(level * (rows - 1))]);
  }
  std::ranges::sort(cuts);
  for (int step = 0; uses_k_means && step < 10; ++step) {
    double previous_centre = kNaN;
    for (Index j = 0, a = 0, b; j < regime_count; ++j, a = b) {
      b = j + 1 < regime_count
              ? std::upper_bound(sorted.begin(), sorted.end(), cuts[j]) - sorted.begin()
              : rows;
      if (b <= a) return cuts;
      const double centre = sorted.segment(a, b - a).mean();
      if (j) cuts[j - 1] = (previous_centre + centre) / 2;
      previous_centre = centre;
    }
  }
  return cuts;
}

}  // namespace

Vector compute_moving_average(const Vector& x, Index half_width) {
  if (!half_width && !x.hasNaN()) return x;
  const Index rows = x.size();
  Vector sums = Vector::Zero(rows + 1), counts = sums, result(rows);
  for (Index t = 0; t < rows; ++t) {
    const bool is_observed = !std::isnan(x[t]);
    sums[t + 1] = sums[t] + (is_observed ? x[t] : 0), counts[t + 1] = counts[t] + is_observed;
  }
  for (Index t = 0; t < rows; ++t) {
    const Index a = std::max<Index>(t - half_width, 0), b = std::min(t + half_width + 1, rows);
    const bool is_empty = counts[b] == counts[a];
    result[t] =
        is_empty ? sums[rows] / counts[rows] : (sums[b] - sums[a]) / (counts[b] - counts[a]);
  }
  return result;
}

std::vector<int> label_regimes(const Vector& feature, int regime_count, int k) {
  const Index half_width =
      std::min(kHalfWidths[k % std::size(kHalfWidths)], feature.size() / (4 * regime_count));
  const Vector smoothed = compute_moving_average(feature, half_width);
  const std::vector<double> cuts = choose_cuts(smoothed, regime_count, k);
  std::vector<int> labels;
  for (const double x : smoothed)
    labels.push_back(std::ranges::lower_bound(cuts, x) - cuts.begin());
  return labels;
}

Matrix count_transitions(const std::vector<int>& labels, int regime_count) {
  Matrix counts = Matrix::Zero(regime_count, regime_count);
  for (std::size_t t = 1; t < labels.size(); ++t) ++counts(labels[t - 1], labels[t]);
  return counts;
}

}  // namespace rootn::hmm
