#include "models/markov/large/clustering.hpp"

#include <numeric>

#include "base/parallel.hpp"
#include "models/markov/large/kernels.hpp"

namespace rootn::hmm::large {
namespace {

struct ClusteringOptions {
  /// The centres come from a sample of this size, which is enough for a start.
  Index min_sample_size = 1500, rows_per_cluster = 80;
  /// Seeds are drawn in this many rounds, each of which is one matrix product.
  int seeding_rounds = 6;
  int iterations_before_merging = 2, final_iterations = 3;
  Index rows_per_task = 256;
};
constexpr ClusteringOptions kClusteringOptions;

struct Assignment {
  std::vector<int> labels;
  std::vector<double> squared_distances;
};

Assignment assign_rows(const RowTable& features, const std::vector<Vector>& centers) {
  const Index count = features.get_row_count(), size = features.get_column_count();
  const Index task_rows = kClusteringOptions.rows_per_task;
  std::vector<QuadraticForm> forms;
  for (const Vector& center : centers) forms.push_back({center, Matrix::Constant(size, 1, 1)});
  Assignment result{std::vector<int>(count), std::vector<double>(count, kInfinity)};
  Matrix distances(count, centers.size());
  parallel_for((count + task_rows - 1) / task_rows, 2.0 * distances.size() * size, [&](Index task) {
    const Index begin = task * task_rows, end = std::min(count, begin + task_rows);
    evaluate_forms(features, begin, end, forms, distances);
    for (Index t = begin; t < end; ++t) {
      double least = kInfinity;
      int label = 0;
      for (int k = 0; k < distances.cols(); ++k) {
        label = distances(t, k) < least ? k : label;
        least = std::min(least, distances(t, k));
      }
      result.labels[t] = label, result.squared_distances[t] = least;
    }
  });
  return result;
}

std::vector<Vector> draw_seeds(const RowTable& sample, int seed_count, Random& random) {
  const Index count = sample.get_row_count();
  const int round_size = 1 + seed_count / kClusteringOptions.seeding_rounds;
  std::vector<Vector> seeds;
  std::vector<double> weights(count, 1), cumulative(count);
  while (std::ssize(seeds) < seed_count) {
    std::partial_sum(weights.begin(), weights.end(), cumulative.begin());
    std::vector<Vector> drawn;
    for (int k = std::min<int>(round_size, seed_count - seeds.size()); k > 0; --k) {
      const Index t = std::lower_bound(cumulative.begin(), cumulative.end() - 1,
                                       random.draw_uniform() * cumulative.back()) -
                      cumulative.begin();
      drawn.emplace_back(Vector::Map(sample.get_row(t), sample.get_column_count()));
    }
    const std::vector<double> distances = assign_rows(sample, drawn).squared_distances;
    for (Index t = 0; t < count; ++t)
      weights[t] = seeds.empty() ? distances[t] : std::min(weights[t], distances[t]);
    seeds.insert(seeds.end(), drawn.begin(), drawn.end());
  }
  return seeds;
}

/// One of Lloyd's iterations. It returns the size of each cluster.
std::vector<double> update_centers(const RowTable& sample, std::vector<Vector>& centers) {
  const std::vector<int> labels = assign_rows(sample, centers).labels;
  std::vector<double> sizes(centers.size());
  for (Index t = 0; t < sample.get_row_count(); ++t) {
    Vector& center = centers[labels[t]];
    if (!sizes[labels[t]]++) center.setZero();
    center += Vector::Map(sample.get_row(t), center.size());
  }
  for (std::size_t k = 0; k < centers.size(); ++k) centers[k] *= 1 / std::max(sizes[k], 1.0);
  return sizes;
}

void merge_clusters(std::vector<Vector>& centers, std::vector<double> sizes, int final_count) {
  Matrix costs(centers.size(), centers.size());
  const auto update_costs = [&](Index a, Index count) {
    for (Index b = 0; b < count; ++b)
      costs(a, b) = costs(b, a) = (centers[a] - centers[b]).squaredNorm() * sizes[a] * sizes[b] /
                                  std::max(sizes[a] + sizes[b], 1.0);
  };
  for (Index a = 0; a < costs.cols(); ++a) update_costs(a, a);
  for (Index last = centers.size() - 1; last >= final_count; --last) {
    check_interrupt();
    Index kept = 0, removed = 1;
    for (Index b = 1; b <= last; ++b)
      for (Index a = 0; a < b; ++a)
        if (costs(a, b) < costs(kept, removed)) kept = a, removed = b;
    const double share = sizes[removed] / std::max(sizes[kept] += sizes[removed], 1.0);
    for (Index d = 0; d < centers[kept].size(); ++d)
      centers[kept][d] += share * (centers[removed][d] - centers[kept][d]);
    centers[removed] = centers[last], sizes[removed] = sizes[last];
    update_costs(kept, last), update_costs(removed, last);
  }
  centers.resize(final_count);
}

}  // namespace

std::vector<int> cluster_rows(const RowTable& features, int cluster_count, int oversampling,
                              Random& random) {
  const ClusteringOptions& options = kClusteringOptions;
  const Index count = features.get_row_count();
  if (cluster_count == 1 || !count) return std::vector<int>(count);
  std::vector<Index> rows(
      std::min(count, std::max(options.min_sample_size, options.rows_per_cluster * cluster_count)));
  for (Index s = 0; s < std::ssize(rows); ++s)
    rows[s] = std::ssize(rows) == count ? s : random.draw_index(count);
  const RowTable sample = features.select_rows(rows);
  std::vector<Vector> centers = draw_seeds(sample, oversampling * cluster_count, random);
  std::vector<double> sizes;
  for (int k = 0; k < options.iterations_before_merging; ++k)
    sizes = update_centers(sample, centers);
  merge_clusters(centers, std::move(sizes), cluster_count);
  for (int k = 0; k < options.final_iterations; ++k) update_centers(sample, centers);
  return assign_rows(features, centers).labels;
}

}  // namespace rootn::hmm::large
