#include "models/markov/large/model.hpp"

#include "base/parallel.hpp"
#include "models/markov/hmm/likelihood.hpp"

namespace rootn::hmm::large {
namespace {

constexpr Index kSubsampleBlockRows = 256;  // the joins between blocks then add few transitions
/// A chain with forbidden transitions may never forget its start, and each segment of a sequence
/// then costs N passes. So sequences stay whole, up to this many rows times states in memory.
constexpr Index kMaxSegmentedStates = 8, kMaxUnsegmentedSize = 4'000'000;

/// A term that reads the table of an evaluator.
class TableView final : public TabulatedTerm {
 public:
  TableView(const Term& source, const Matrix& table) : source_(source), table_(table) {
    outputs = source.outputs, rows = source.rows;
    codes = source.codes, cost_per_row = outputs;
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    source_.add_derivatives(theta, weights, gradient, hessian);
  }

 private:
  std::shared_ptr<const Matrix> get_table(const Vector&) const override {
    return {std::shared_ptr<void>(), &table_};
  }

  const Term& source_;
  const Matrix& table_;
};

bool has_no_zero(const double* probabilities, Index count) {
  return std::all_of(probabilities, probabilities + count,
                     [](double p) { return p > kProbabilityFloor / 2; });
}

}  // namespace

Model Model::select_subsample(Index row_count) const {
  const Index period = kSubsampleBlockRows * chain->rows() / row_count;
  std::vector<Index> rows, offsets, sequences;
  for (Index k = 0; k < chain->sequences(); ++k) {
    const Index first_row = rows.size();
    for (Index t = chain->offsets[k]; t < chain->offsets[k + 1]; ++t)
      if (t % period < kSubsampleBlockRows) rows.push_back(t);
    if (std::ssize(rows) > first_row) offsets.push_back(first_row), sequences.push_back(k);
  }
  offsets.push_back(rows.size());
  Model result{nullptr, domain, std::make_shared<RowTable>(data->select_rows(rows)), category_count,
               Vector(frequencies.size() ? rows.size() : 0)};
  for (Index t = 0; t < result.frequencies.size(); ++t)
    result.frequencies[t] = frequencies[rows[t]];
  result.chain = std::make_shared<Chain>(
      chain->parameters, get_emission().select_rows(rows, result.data),
      get_transition().select_rows(rows, nullptr), chain->entries,
      get_start().select_rows(sequences, nullptr), chain->stationary, offsets);
  return result;
}

Evaluator::Evaluator(const Model& model)
    : model_(model), chain_(std::make_shared<Chain>(*model.chain)) {
  chain_->emission = std::make_shared<TableView>(model.get_emission(), emission_.table);
  chain_->transition = std::make_shared<TableView>(model.get_transition(), transition_.table);
  chain_->start = std::make_shared<TableView>(model.get_start(), start_.table);
  const Index n = chain_->states;
  if (std::ssize(chain_->entries) < n * n && n > kMaxSegmentedStates &&
      chain_->rows() * n < kMaxUnsegmentedSize)
    chain_->streamed = chain_->stored = SegmentPartition(chain_->offsets, 0);
}

void Evaluator::evaluate_terms(const Vector& theta, double floor) {
  check_interrupt();
  model_.get_emission().evaluate(emission_.theta = theta, floor, emission_);
  model_.get_transition().evaluate(transition_.theta = theta, floor, transition_);
  model_.get_start().evaluate(start_.theta = theta, floor, start_);
}

double Evaluator::compute_value(const Vector& theta) {
  evaluate_terms(theta, 0);
  if (chain_->states > 1) return log_likelihoods(EvaluatedChain(*chain_, theta)).sum();
  weigh_independent_rows();
  return weights_.value;
}

Vector Evaluator::compute_terms(const Vector& theta) {
  evaluate_terms(theta);
  return ChainContrast(chain_).compute_terms(theta);
}

void Evaluator::weigh_independent_rows() {
  weights_.emission.setZero(emission_.table.rows(), 1);
  for (Index t = 0; t < chain_->rows(); ++t)
    weights_.emission(chain_->emission->row(t)) +=
        model_.frequencies.size() ? model_.frequencies[t] : 1;
  long double value = 0;
  for (Index r = 0; r < emission_.table.rows(); ++r)
    if (weights_.emission(r)) value += weights_.emission(r) * emission_.table(r);
  weights_.value = value;
  weights_.transition.setZero(transition_.table.rows(), 1);
  weights_.initial.setZero(1, start_.table.rows());
}

void Evaluator::compute_weights(const Initial& initial) {
  const Index n = chain_->states;
  if (n == 1) return weigh_independent_rows();
  if (chain_->transition->is_constant() && transition_.table.size() == n * n &&
      has_no_zero(transition_.table.data(), n * n) && has_no_zero(initial.distribution(0), n)) {
    if (!smoother_) smoother_.emplace(*chain_);
    smoother_->compute_weights(emission_.table, transition_.table.data(), initial.distribution(0),
                               weights_);
  } else {
    weights_ = expect(EvaluatedChain(*chain_, emission_.theta));
  }
}

double Evaluator::compute_statistics(const Vector& theta, Statistics& statistics) {
  evaluate_terms(theta);
  statistics.reset(theta.size());
  const Initial initial(*chain_, theta, 1);
  compute_weights(initial);
  if (!std::isfinite(weights_.value)) return weights_.value;

  const bool is_mixture = model_.get_emission().component_count > 1;
  if (is_mixture) split_occupancy(weights_.emission, component_counts_);
  model_.get_emission().accumulate(emission_, is_mixture ? component_counts_ : weights_.emission,
                                   statistics);
  chain_->transition->add_derivatives(theta, weights_.transition, statistics.gradient, nullptr);
  initial.add_derivatives(weights_.initial, statistics.gradient, nullptr);
  weights_.transition.array() *= transition_.table.array();
  model_.get_transition().accumulate(transition_, weights_.transition, statistics);
  if (!chain_->stationary) {
    Matrix counts = start_.table;
    for (Index j = 0; j < counts.size(); ++j) counts(j) *= weights_.initial(j);
    model_.get_start().accumulate(start_, counts, statistics);
  }
  return weights_.value;
}

Matrix Evaluator::compute_occupancy() const {
  if (!chain_->emission->codes) return weights_.emission;
  Matrix occupancy(chain_->rows(), chain_->states);
  compute_state_probabilities(EvaluatedChain(*chain_, emission_.theta),
                              StateProbabilityKind::smoothed, occupancy.data());
  return occupancy;
}

Matrix Evaluator::get_transition_counts() const {
  Matrix counts = Matrix::Zero(chain_->states, chain_->states);
  for (Index e = 0; const auto [from, to] : chain_->entries)
    counts(from, to) = weights_.transition.col(e++).sum();
  return counts;
}

void Evaluator::split_occupancy(const Matrix& occupancy, Matrix& component_counts) const {
  const int group_size = model_.get_emission().component_count;
  if (group_size == 1) {
    component_counts = occupancy;
    return;
  }
  const Matrix& responsibilities = emission_.responsibilities;
  component_counts.resize(responsibilities.rows(), responsibilities.cols());
  parallel_for(responsibilities.cols(), 4.0 * responsibilities.size(), [&](Index c) {
    component_counts.col(c) = responsibilities.col(c).cwiseProduct(occupancy.col(c / group_size));
  });
}

void Evaluator::estimate_parameters(Matrix component_counts, const Matrix& transition_counts,
                                    Statistics& statistics) const {
  statistics.reset(chain_->parameters);
  for (Index t = 0; t < model_.frequencies.size(); ++t)
    for (Index c = 0; c < component_counts.cols(); ++c)
      component_counts(t, c) *= model_.frequencies[t];
  model_.get_emission().accumulate(
      emission_, chain_->emission->condense(std::move(component_counts)), statistics);
  Matrix by_entry(transition_.table.rows(), chain_->entries.size());
  for (Index e = 0; const auto [from, to] : chain_->entries)
    std::fill_n(&by_entry(0, e++), by_entry.rows(), transition_counts(from, to) / by_entry.rows());
  model_.get_transition().accumulate(transition_, by_entry, statistics);
  if (!chain_->stationary)
    model_.get_start().accumulate(start_, Matrix::Constant(1, chain_->states, 1), statistics);
}

}  // namespace rootn::hmm::large
