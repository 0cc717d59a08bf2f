#include "models/markov/large/features.hpp"

#include "base/parallel.hpp"
#include "models/markov/large/random.hpp"

namespace rootn::hmm::large {
namespace {

struct FeatureOptions {
  /// In standard deviations. Further outliers would form clusters of their own.
  double max_deviation = 5;
  /// Added to a magnitude before its logarithm is taken, relative to their mean.
  double magnitude_offset = 0.1;
  /// N states need N - 1 dimensions, but the later eigenvectors are mostly noise.
  int max_embedding_size = 32;
  int embedding_iterations = 16, max_lag = 3;
  /// Shrinks the vectors of rare categories, as if they had this many more neighbours at 0.
  double prior_neighbour_count = 12;
};
constexpr FeatureOptions kFeatureOptions;

double compute_column_mean(const RowTable& table, Index d) {
  double sum = 0, count = 0;
  for (Index t = 0; t < table.get_row_count(); ++t)
    if (const double x = table.get_row(t)[d]; !std::isnan(x)) sum += x, ++count;
  return sum / std::max(count, 1.0);
}

RowTable standardize_columns(RowTable table) {
  const Index count = table.get_row_count();
  for (Index d = 0; d < table.get_column_count(); ++d) {
    const double mean = compute_column_mean(table, d);
    double squares = 0, squared_changes = 0, previous = 0;
    for (Index t = 0; t < count; ++t) {
      double& x = table.get_row(t)[d];
      x = std::isnan(x) ? 0 : x - mean;
      squares += x * x, squared_changes += (x - previous) * (x - previous);
      previous = x;
    }
    const double limit = kFeatureOptions.max_deviation * std::sqrt(squares / count);
    const double factor = squared_changes > 0 ? std::sqrt(count / squared_changes) : 0;
    for (Index t = 0; t < count; ++t)
      table.get_row(t)[d] = factor * std::clamp(table.get_row(t)[d], -limit, limit);
  }
  return table;
}

/// Makes the columns orthonormal under `weights`, and returns their lengths before scaling.
Vector orthonormalize_columns(RowTable& table, const Vector& weights) {
  Vector lengths(table.get_column_count());
  for (Index a = 0; a < lengths.size(); ++a)
    for (Index b = 0; b <= a; ++b) {
      double product = 0;
      for (Index k = 0; k < weights.size(); ++k)
        product += weights[k] * table.get_row(k)[a] * table.get_row(k)[b];
      if (b == a) product = 1 - (product > 0 ? 1 / (lengths[a] = std::sqrt(product)) : 0);
      for (Index k = 0; k < weights.size(); ++k)
        table.get_row(k)[a] -= product * table.get_row(k)[b];
      if (b == a && product == 1) lengths[a] = 0;
    }
  return lengths;
}

/// The leading eigenvectors of the operator that averages over a category's neighbours, by subspace
/// iteration. The first column is constant, and so only centres the others.
RowTable embed_categories(const Model& model) {
  const FeatureOptions& options = kFeatureOptions;
  const Term& term = model.get_emission();
  const Index count = model.chain->rows(), categories = term.rows;
  const Index size =
      std::min({model.chain->states, model.category_count, options.max_embedding_size + 1});
  Vector frequencies = Vector::Zero(categories);
  for (Index t = 0; t < count; ++t) frequencies[term.row(t)] += 1.0 / count;
  RowTable vectors(categories, size);
  Random random(0);
  for (Index k = 0; k < categories * size; ++k) vectors.get_row(0)[k] = random.draw_uniform();
  Vector eigenvalues;
  for (int iteration = 0; iteration < options.embedding_iterations; ++iteration) {
    check_interrupt();
    RowTable sums(categories, size);
    Vector window = Vector::Zero(size);  // of the rows within `max_lag`, with the row itself
    const auto get_vector = [&](Index t) {
      return Vector::Map(vectors.get_row(term.row(t)), size);
    };
    for (Index t = -options.max_lag; t < count; ++t) {
      if (t + options.max_lag < count) window += get_vector(t + options.max_lag);
      if (t < 0) continue;
      Vector::Map(sums.get_row(term.row(t)), size) += window - get_vector(t);
      if (t >= options.max_lag) window -= get_vector(t - options.max_lag);
    }
    for (Index k = 0; k < categories; ++k) {
      const double neighbour_count = 2 * options.max_lag * frequencies[k] * count;
      for (Index a = 0; a < size; ++a)
        sums.get_row(k)[a] /= neighbour_count + options.prior_neighbour_count;
      sums.get_row(k)[0] = 1;
    }
    vectors = std::move(sums);
    eigenvalues = orthonormalize_columns(vectors, frequencies);
  }
  RowTable features(count, size);
  for (Index t = 0; t < count; ++t)
    for (Index a = 1; a < size; ++a)
      features.get_row(t)[a] = std::sqrt(eigenvalues[a]) * vectors.get_row(term.row(t))[a];
  return features;
}

}  // namespace

RowTable compute_features(const Model& model) {
  return model.category_count ? embed_categories(model) : standardize_columns(*model.data);
}

RowTable compute_magnitude_features(const Model& model) {
  RowTable table = *model.data;
  const Index count = table.get_row_count();
  for (Index d = 0; d < table.get_column_count(); ++d) {
    bool has_negative = false;
    for (Index t = 0; t < count; ++t) has_negative |= table.get_row(t)[d] < 0;
    const double center = has_negative ? compute_column_mean(table, d) : 0;
    for (Index t = 0; t < count; ++t) table.get_row(t)[d] = std::abs(table.get_row(t)[d] - center);
    const double offset = kFeatureOptions.magnitude_offset * compute_column_mean(table, d);
    for (Index t = 0; t < count; ++t)
      table.get_row(t)[d] = offset > 0 ? std::log(table.get_row(t)[d] + offset) : 0;
  }
  return standardize_columns(std::move(table));
}

RowTable smooth_features(const RowTable& features, const std::vector<Index>& offsets, int radius) {
  const Index size = features.get_column_count();
  RowTable result(features.get_row_count(), size);
  for (std::size_t k = 0; k + 1 < offsets.size(); ++k)
    for (Index t = offsets[k]; t < offsets[k + 1]; ++t)
      for (int lag = -radius; lag <= radius; ++lag) {
        const double* const row =
            features.get_row(std::clamp(t + lag, offsets[k], offsets[k + 1] - 1));
        Vector::Map(result.get_row(t), size) +=
            (radius + 1 - std::abs(lag)) * Vector::Map(row, size);
      }
  return result;
}

}  // namespace rootn::hmm::large
