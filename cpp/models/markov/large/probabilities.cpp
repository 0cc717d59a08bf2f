#include "models/markov/large/probabilities.hpp"

#include "models/markov/large/dense_smoother.hpp"
#include "numerics/array_math.hpp"

namespace rootn::hmm::large {
namespace {

/// A reference cell between these is 0 but for rounding.
constexpr double kMinRemainder = -1e-12, kMaxRoundingRemainder = 1e-15;

class ProbabilityTerm final : public EmTerm {
 public:
  explicit ProbabilityTerm(ProbabilityTable table) : table_(std::move(table)) {
    outputs = table_.indices.size();
  }

  void evaluate(const Vector& theta, double floor, TermValues& values) const override {
    values.table.resize(1, outputs);
    std::copy_n(table_.evaluate(theta, floor).data(), outputs, values.table.data());
  }

  void accumulate(const TermValues&, const Matrix& counts, Statistics& statistics) const override {
    table_.add_estimates(counts.data(), statistics);
  }

  void add_derivatives(const Vector&, const Matrix& weights, Vector& gradient,
                       Matrix*) const override {
    table_.add_gradient(weights.data(), gradient);
  }

  void declare_parameters(Domain& domain) const override { table_.declare_parameters(domain); }

  std::shared_ptr<const EmTerm> select_rows(const std::vector<Index>&,
                                            std::shared_ptr<const RowTable>) const override {
    return create_probability_term(table_);
  }

 private:
  ProbabilityTable table_;
};

/// Its last row, of zeros, is for missing values.
class CategoricalTerm final : public EmTerm {
 public:
  CategoricalTerm(ProbabilityTable table, std::shared_ptr<const RowTable> data)
      : table_(std::move(table)), data_(std::move(data)) {
    outputs = table_.offsets.size() - 1, rows = table_.offsets[1] + 1;
    codes = data_->get_row(0), cost_per_row = outputs;
  }

  void evaluate(const Vector& theta, double floor, TermValues& values) const override {
    const Column logarithms = compute_log(table_.evaluate(theta, floor));
    values.table.setZero(rows, outputs);
    for (int j = 0; j < outputs; ++j)
      std::copy_n(logarithms.data() + table_.offsets[j], rows - 1, &values.table(0, j));
  }

  void accumulate(const TermValues& values, const Matrix& counts,
                  Statistics& statistics) const override {
    Vector cell_counts(table_.indices.size());
    for (int j = 0; j < outputs; ++j)
      std::copy_n(&counts(0, j), rows - 1, cell_counts.data() + table_.offsets[j]);
    table_.accumulate_logarithms(values.theta, cell_counts, statistics);
  }

  void declare_parameters(Domain& domain) const override { table_.declare_parameters(domain); }

  std::shared_ptr<const EmTerm> select_rows(const std::vector<Index>&,
                                            std::shared_ptr<const RowTable> data) const override {
    return create_categorical_term(table_, std::move(data));
  }

 private:
  ProbabilityTable table_;
  std::shared_ptr<const RowTable> data_;
};

}  // namespace

Vector ProbabilityTable::evaluate(const Vector& theta, double floor) const {
  Vector values = constants;
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
    long double remainder = 1;
    Index reference = -1;
    for (Index c = offsets[i]; c < offsets[i + 1]; ++c) {
      const int k = indices[c];
      remainder -= k >= 0 ? theta[k] : constants[c];
      if (k >= 0) values[c] = theta[k] >= 0 ? std::max(theta[k], floor) : kNaN;
      if (k == kReference) reference = c;
    }
    if (reference < 0) continue;
    values[reference] = remainder > kMaxRoundingRemainder ? double(remainder)
                        : remainder > kMinRemainder       ? floor
                                                          : kNaN;
  }
  return values;
}

void ProbabilityTable::add_gradient(const double* weights, Vector& gradient) const {
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
    double reference_weight = 0;
    for (Index c = offsets[i]; c < offsets[i + 1]; ++c)
      if (indices[c] == kReference) reference_weight = weights[c];
    for (Index c = offsets[i]; c < offsets[i + 1]; ++c)
      if (indices[c] >= 0) gradient[indices[c]] += weights[c] - reference_weight;
  }
}

void ProbabilityTable::add_estimates(const double* counts, Statistics& statistics) const {
  for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
    double free_mass = 1, total = 0;
    for (Index c = offsets[i]; c < offsets[i + 1]; ++c)
      free_mass -= constants[c], total += indices[c] == kConstant ? 0 : counts[c];
    for (Index c = offsets[i]; c < offsets[i + 1]; ++c)
      if (const int k = indices[c]; k >= 0) {
        statistics.estimate_sums[k] += free_mass * counts[c];
        statistics.estimate_weights[k] += total;
        statistics.counts[k] += total;
      }
  }
}

void ProbabilityTable::accumulate_logarithms(const Vector& theta, const Vector& counts,
                                             Statistics& statistics) const {
  Vector weights = evaluate(theta, kProbabilityFloor);
  for (Index c = 0; c < weights.size(); ++c) weights[c] = counts[c] / weights[c];
  add_gradient(weights.data(), statistics.gradient);
  add_estimates(counts.data(), statistics);
}

void ProbabilityTable::declare_parameters(Domain& domain) const {
  for (const int k : indices) {
    if (k < 0) continue;
    if (domain.simplex_index[k] < 0) {  // the only free entry of its row
      domain.simplex_index[k] = domain.simplex_totals.size();
      domain.simplex_totals.push_back(domain.upper[k]);
    }
  }
}

std::shared_ptr<EmTerm> create_probability_term(ProbabilityTable table) {
  return std::make_shared<ProbabilityTerm>(std::move(table));
}

std::shared_ptr<EmTerm> create_categorical_term(ProbabilityTable table,
                                                std::shared_ptr<const RowTable> data) {
  return std::make_shared<CategoricalTerm>(std::move(table), std::move(data));
}

}  // namespace rootn::hmm::large
