#include "models/markov/large/elliptical.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/markov/large/elliptical_component.hpp"
#include "numerics/array_math.hpp"

namespace rootn::hmm::large {
namespace {

struct EllipticalOptions {
  Index rows_per_task = 1024;
  /// Each component's sums are split into tasks of at least this many rows, up to that many tasks
  /// in all.
  Index min_rows_per_sum = 4096, max_sum_count = 64;
  /// The M-step gives the current parameters the weight of this many rows. That keeps a scale
  /// matrix positive definite, and changes no fixed point.
  double damping_weight = 1e-3;
  /// At this df, H is within about 1e-7 sqrt(n) D of its normal limit.
  double initial_df = 8, max_df = 1e7;
  double max_log_df_step = 1;
};
constexpr EllipticalOptions kEllipticalOptions;

/// For Student's t, the weights of `residuals` include the expected precision of each row.
struct ComponentSums {
  ResidualSums residuals;
  double count = 0, df_score = 0, squared_df_score = 0;
};

class EllipticalTerm final : public EmTerm {
 public:
  EllipticalTerm(EllipticalParameters parameters, std::shared_ptr<const RowTable> data)
      : parameters_(std::move(parameters)),
        data_(std::move(data)),
        size_(data_->get_column_count()),
        total_components_(parameters_.locations.indices.cols()),
        is_full_(parameters_.scales.indices.rows() > size_),
        has_df_(parameters_.df.indices.size()) {
    rows = data_->get_row_count(), outputs = parameters_.weights.offsets.size() - 1;
    component_count = total_components_ / outputs;
    cost_per_row = total_components_ * (10 + size_ + parameters_.scales.indices.rows());
    for (const auto* matrix : {&parameters_.locations, &parameters_.scales})
      for (Index c = 0; c < matrix->indices.size(); ++c)
        if (const int k = matrix->indices(c); k >= 0) {
          use_counts_.resize(std::max<std::size_t>(use_counts_.size(), k + 1));
          ++use_counts_[k];
        }
    summarize_data();
  }

  void evaluate(const Vector& theta, double floor, TermValues& values) const override {
    const std::vector<EllipticalComponent> components = create_components(theta);
    const Column log_weights = compute_log(parameters_.weights.evaluate(theta, floor));
    std::vector<QuadraticForm> forms;
    std::vector<double> offsets;
    for (Index c = 0; const EllipticalComponent& component : components) {
      offsets.push_back(log_weights[c++] +
                        component.compute_log_normalizer(size_, component.log_determinant));
      forms.push_back({component.location, component.whitening, has_df_ ? 0 : offsets.back(),
                       has_df_ ? 1 : -0.5});
    }
    values.table.resize(rows, outputs);
    Matrix& log_densities = component_count > 1 ? values.responsibilities : values.table;
    log_densities.resize(rows, total_components_);
    if (has_df_) values.distances.resize(rows, total_components_);
    const Index task_rows = kEllipticalOptions.rows_per_task;
    parallel_for((rows + task_rows - 1) / task_rows, rows * cost_per_row, [&](Index task) {
      const Index begin = task * task_rows, end = std::min(rows, begin + task_rows);
      evaluate_forms(*data_, begin, end, forms, has_df_ ? values.distances : log_densities);
      CompletedRow completed;
      for (Index c = 0; c < total_components_; ++c) {
        const EllipticalComponent& component = components[c];
        if (has_df_) {
          const Column decays = compute_log_decays(values, c, begin, end, component.df);
          for (Index t = begin; t < end; ++t)
            log_densities(t, c) = offsets[c] - (component.df + size_) / 2 * decays[t - begin];
        }
        for (const Index t : get_incomplete_rows(begin, end)) {
          log_densities(t, c) = log_weights[c];
          if (is_missing(t)) continue;
          component.complete_row(data_->get_row(t), completed);
          log_densities(t, c) +=
              component.compute_log_density(size_ - completed.missing.size(),
                                            completed.log_determinant, completed.squared_distance);
        }
      }
      if (component_count > 1) mix_components(begin, end, log_densities, values.table);
    });
  }

  void accumulate(const TermValues& values, const Matrix& counts,
                  Statistics& statistics) const override {
    const EllipticalOptions& options = kEllipticalOptions;
    const std::vector<EllipticalComponent> components = create_components(values.theta);
    const Index parts = std::max<Index>(
        1, std::min(rows / options.min_rows_per_sum, options.max_sum_count / total_components_));
    std::vector<ComponentSums> sums(parts * total_components_, {ResidualSums(size_, is_full_)});
    parallel_for(sums.size(), rows * cost_per_row, [&](Index task) {
      const Index c = task % total_components_, part = task / total_components_;
      add_rows(values, c, components[c], &counts(0, c), rows * part / parts,
               rows * (part + 1) / parts, sums[task]);
    });
    Vector totals(total_components_);
    Matrix spreads(size_, total_components_);
    for (Index c = 0; c < total_components_; ++c) {
      ComponentSums& total = sums[c];
      for (Index part = 1; part < parts; ++part) {
        const ComponentSums& other = sums[part * total_components_ + c];
        total.count += other.count, total.df_score += other.df_score;
        total.squared_df_score += other.squared_df_score;
        total.residuals.weight += other.residuals.weight;
        total.residuals.first += other.residuals.first;
        total.residuals.second += other.residuals.second;
      }
      add_component_statistics(c, components[c], total, statistics);
      totals[c] = total.count;
      for (Index d = 0; d < size_; ++d) {
        const bool is_free = parameters_.scales.indices(get_diagonal_cell(d), c) >= 0;
        spreads(d, c) = is_free ? components[c].spreads[d] : kNaN;
        if (spreads(d, c) < kCollapsedSpreadRatio * column_spreads_[d])
          statistics.collapsed_state = c / component_count;
      }
    }
    const double min_count = 1.0 * parameters_.scales.indices.rows() / size_ + 1 + kSpareRowCount;
    if (const int c = find_collapsed_component(spreads, totals, min_count); c >= 0)
      statistics.collapsed_state = c / component_count;
    if (component_count > 1)
      parameters_.weights.accumulate_logarithms(values.theta, totals, statistics);
  }

  void declare_parameters(Domain& domain) const override {
    parameters_.weights.declare_parameters(domain);
    for (Index c = 0; c < total_components_; ++c) {
      for (Index d = 0; d < size_; ++d) {
        if (const int k = parameters_.locations.indices(d, c); k >= 0)
          domain.guess[k] = column_means_[d];
        if (const int k = parameters_.scales.indices(get_diagonal_cell(d), c); k >= 0) {
          domain.guess[k] = std::pow(column_spreads_[d], is_full_ ? 2 : 1);
          domain.is_logarithmic[k] = false;  // so that a preconditioned step is an EM step
        }
      }
      if (const int k = has_df_ ? parameters_.df.indices(c) : -1; k >= 0) {
        domain.guess[k] = kEllipticalOptions.initial_df;
        domain.upper[k] = std::clamp(kEllipticalOptions.max_df, domain.lower[k], domain.upper[k]);
      }
    }
  }

  /// The inverse information maps a gradient g in the location to S g / n, and a gradient G in the
  /// scale matrix S to 2 S G S / n.
  void precondition(const Vector& theta, const Statistics& statistics, const Vector& gradient,
                    Vector& step) const override {
    if (!is_full_) return;
    for (std::size_t k = 0; k < use_counts_.size(); ++k)
      if (use_counts_[k]) step[k] = 0;
    const auto get_factor = [&](int k) {
      return 1 / std::sqrt(use_counts_[k] * std::max(statistics.counts[k], 1.0));
    };
    const auto read = [&](int k) { return k < 0 ? 0 : gradient[k] * get_factor(k); };
    const auto write = [&](int k, double x) { k < 0 ? 0 : step[k] += x * get_factor(k); };
    const Matrix scales = parameters_.scales.at(theta);
    Matrix S(size_, size_), G(size_, size_);
    Vector g(size_);
    for (Index c = 0; c < total_components_; ++c) {
      for (Index i = 0, cell = 0; i < size_; ++i) {
        g[i] = read(parameters_.locations.indices(i, c));
        for (Index j = i; j < size_; ++j, ++cell) {
          S(i, j) = S(j, i) = scales(cell, c);
          G(i, j) = G(j, i) = read(parameters_.scales.indices(cell, c)) * (i == j ? 2 : 1);
        }
      }
      g = multiply_vector(S, g), G = transform_congruent(G, S);
      for (Index i = 0, cell = 0; i < size_; ++i) {
        write(parameters_.locations.indices(i, c), g[i]);
        for (Index j = i; j < size_; ++j) write(parameters_.scales.indices(cell++, c), G(i, j));
      }
    }
  }

  std::shared_ptr<const EmTerm> select_rows(const std::vector<Index>&,
                                            std::shared_ptr<const RowTable> data) const override {
    return create_elliptical_term(parameters_, std::move(data));
  }

 private:
  void summarize_data() {
    Vector counts = Vector::Zero(size_);
    column_means_ = column_spreads_ = counts;
    for (Index t = 0; t < rows; ++t) {
      const double* const row = data_->get_row(t);
      bool is_complete = true;
      for (Index d = 0; d < size_; ++d)
        if (std::isnan(row[d]))
          is_complete = false;
        else
          column_means_[d] += row[d], ++counts[d];
      if (!is_complete) incomplete_rows_.push_back(t);
    }
    for (Index d = 0; d < size_; ++d) column_means_[d] /= std::max(counts[d], 1.0);
    for (Index t = 0; t < rows; ++t)
      for (Index d = 0; d < size_; ++d)
        if (const double residual = data_->get_row(t)[d] - column_means_[d]; residual == residual)
          column_spreads_[d] += residual * residual;
    for (Index d = 0; d < size_; ++d)
      column_spreads_[d] = column_spreads_[d] ? std::sqrt(column_spreads_[d] / counts[d]) : 1;
  }

  Index get_diagonal_cell(Index d) const { return is_full_ ? d * size_ - d * (d - 1) / 2 : d; }

  bool is_missing(Index t) const {
    const double* const row = data_->get_row(t);
    return std::all_of(row, row + size_, [](double x) { return std::isnan(x); });
  }

  std::span<const Index> get_incomplete_rows(Index begin, Index end) const {
    return {std::ranges::lower_bound(incomplete_rows_, begin),
            std::ranges::lower_bound(incomplete_rows_, end)};
  }

  std::vector<EllipticalComponent> create_components(const Vector& theta) const {
    const Matrix locations = parameters_.locations.at(theta), scales = parameters_.scales.at(theta),
                 df = parameters_.df.at(theta);
    std::vector<EllipticalComponent> components;
    for (Index c = 0; c < total_components_; ++c)
      components.emplace_back(locations.col(c), scales.col(c), has_df_ ? df(c) : kInfinity);
    return components;
  }

  /// log(1 + squared distance / df).
  static Column compute_log_decays(const TermValues& values, Index c, Index begin, Index end,
                                   double df) {
    Column ratios(end - begin);
    for (Index t = begin; t < end; ++t) ratios[t - begin] = values.distances(t, c) / df;
    return compute_log1p(std::move(ratios));
  }

  void add_rows(const TermValues& values, Index c, const EllipticalComponent& component,
                const double* counts, Index begin, Index end, ComponentSums& sums) const {
    const std::span<const Index> incomplete_rows = get_incomplete_rows(begin, end);
    if (!has_df_ && incomplete_rows.empty()) {
      add_residuals(*data_, begin, end, counts + begin, component.location, sums.residuals);
      sums.count = sums.residuals.weight;
      return;
    }
    const double df = component.df;
    // Adds what depends on the row's distance alone, and returns the weight of its residual.
    const auto add_distance = [&](double count, Index entry_count, double squared_distance,
                                  double log_decay, double score_offset) {
      sums.count += count;
      if (!has_df_) return count;
      const double precision = (df + entry_count) / (df + squared_distance);
      const double score = score_offset + (precision * squared_distance / df - log_decay) / 2;
      sums.df_score += count * score, sums.squared_df_score += count * score * score;
      return count * precision;
    };
    std::vector<double> weights(counts + begin, counts + end);
    CompletedRow completed;
    for (const Index t : incomplete_rows) {
      weights[t - begin] = 0;
      if (!(counts[t] > kMinRowWeight) || is_missing(t)) continue;
      component.complete_row(data_->get_row(t), completed);
      const Index entry_count = size_ - completed.missing.size();
      const double distance = completed.squared_distance;
      const double weight =
          add_distance(counts[t], entry_count, distance, std::log1p(distance / df),
                       has_df_ ? component.compute_df_score_offset(entry_count) : 0);
      add_completed_row(completed, counts[t], weight, sums.residuals);
    }
    const Column decays = has_df_ ? compute_log_decays(values, c, begin, end, df) : Column();
    const double score_offset = has_df_ ? component.compute_df_score_offset(size_) : 0;
    for (Index s = 0; s < end - begin; ++s)
      if (weights[s] > kMinRowWeight)
        weights[s] = add_distance(weights[s], size_, has_df_ ? values.distances(begin + s, c) : 0,
                                  has_df_ ? decays[s] : 0, score_offset);
    add_residuals(*data_, begin, end, weights.data(), component.location, sums.residuals);
  }

  void add_completed_row(const CompletedRow& row, double count, double weight,
                         ResidualSums& sums) const {
    sums.weight += weight;
    for (Index j = 0; j < size_; ++j) {
      const double weighted = weight * row.residual[j];
      sums.first[j] += weighted;
      if (!is_full_) sums.second(j) += weighted * row.residual[j];
      for (Index i = 0; is_full_ && i <= j; ++i) sums.second(i, j) += weighted * row.residual[i];
    }
    for (Index b = 0; b < std::ssize(row.missing); ++b) {
      if (!is_full_) sums.second(row.missing[b]) += count * row.conditional_scale(b);
      for (Index a = 0; is_full_ && a <= b; ++a)
        sums.second(row.missing[a], row.missing[b]) += count * row.conditional_scale(a, b);
    }
  }

  void add_component_statistics(Index c, const EllipticalComponent& component,
                                const ComponentSums& sums, Statistics& statistics) const {
    const double n = sums.count, weight = sums.residuals.weight;
    const double damping = kEllipticalOptions.damping_weight;
    const Matrix& K = component.precision;
    const Vector first = sums.residuals.first.head(size_);
    const auto add = [&](int k, double gradient, double unit_information, double estimate) {
      if (k < 0) return;
      statistics.gradient[k] += gradient, statistics.counts[k] += n;
      statistics.information[k] += std::max(n, 1.0) * unit_information;
      statistics.add_estimate(k, estimate, n + damping);
    };

    Vector shift(size_);  // of a location that only this component has
    for (Index d = 0; d < size_; ++d) {
      const int k = parameters_.locations.indices(d, c);
      const double step = first[d] / (weight + damping);
      shift[d] = k >= 0 && use_counts_[k] == 1 ? step : 0;
      add(k, is_full_ ? K.col(d).dot(first) : K(d) * first[d], is_full_ ? K(d, d) : K(d),
          component.location[d] + step);
    }
    const auto estimate_scale = [&](Index i, Index j, double second, double current) {
      const double scatter =
          second - shift[i] * first[j] - first[i] * shift[j] + weight * shift[i] * shift[j];
      return (scatter + damping * current) / (n + damping);
    };
    if (is_full_) {
      Matrix S(size_, size_);
      for (Index j = 0; j < size_; ++j)
        for (Index i = 0; i <= j; ++i) S(i, j) = S(j, i) = sums.residuals.second(i, j);
      const Matrix KSK = transform_congruent(S, K);
      for (Index i = 0, cell = 0; i < size_; ++i)
        for (Index j = i; j < size_; ++j) {
          const double factor = i == j ? 0.5 : 1;
          add(parameters_.scales.indices(cell++, c), factor * (KSK(i, j) - n * K(i, j)),
              factor * factor * (K(i, i) * K(j, j) + K(i, j) * K(i, j)),
              estimate_scale(i, j, S(i, j), component.scale(i, j)));
        }
    } else {
      for (Index d = 0; d < size_; ++d) {
        const double second = sums.residuals.second(d);
        add(parameters_.scales.indices(d, c), (second * K(d) - n) / component.spreads[d], 2 * K(d),
            std::sqrt(estimate_scale(d, d, second, component.scale(d))));
      }
    }
    if (!has_df_) return;
    // One scoring step in log df, since the M-step has no closed form.
    const double max_step = kEllipticalOptions.max_log_df_step, df = component.df;
    const double log_step = sums.df_score / (df * sums.squared_df_score);
    add(parameters_.df.indices(c), sums.df_score, sums.squared_df_score / std::max(n, 1.0),
        std::isnan(log_step) ? df : df * std::exp(std::clamp(log_step, -max_step, max_step)));
  }

  EllipticalParameters parameters_;
  std::shared_ptr<const RowTable> data_;
  Index size_, total_components_;
  bool is_full_, has_df_;
  std::vector<int> use_counts_;  // by parameter: the locations and scales that equal it
  std::vector<Index> incomplete_rows_;
  Vector column_means_, column_spreads_;
};

}  // namespace

std::shared_ptr<EmTerm> create_elliptical_term(EllipticalParameters parameters,
                                               std::shared_ptr<const RowTable> data) {
  return std::make_shared<EllipticalTerm>(std::move(parameters), std::move(data));
}

}  // namespace rootn::hmm::large
