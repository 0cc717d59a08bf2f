#include "models/markov/hmm/likelihood.hpp"

#include <unordered_map>

#include "models/markov/recursions/posterior.hpp"

namespace rootn::hmm {
namespace {

// Of a state's width to the widest: what is a collapse in any case, and with few rows.
constexpr double kDegenerateWidthRatio = 1e-7, kNarrowWidthRatio = 0.05;
constexpr double kSpareRows = 2.5;  // beyond one for each parameter, that make a state not "few"

/// The expected number of rows in a state, with all those tied at its commonest value as one.
double count_distinct_rows(const Model& model, const Vector& visits) {
  std::unordered_map<std::size_t, double> by_value;
  double total = 0, max_tied_count = 0;
  for (Index t = 0; t < visits.size(); ++t) {
    if (visits[t] < 1e-6) continue;
    std::size_t key = 0;
    bool is_observed = false;
    for (int c = 0; c < model.hints->observed; ++c) {
      const double y = model.emission().datum(c, t);
      if (y == y) key = 31 * key + std::hash<double>()(y), is_observed = true;
    }
    if (is_observed)
      total += visits[t], max_tied_count = std::max(max_tied_count, by_value[key] += visits[t]);
  }
  return total - std::max(0.0, max_tied_count - 1);
}

}  // namespace

double ChainContrast::estimate_evaluation_cost() const {
  return 4e4 + chain_->rows() * chain_->estimate_row_cost();
}

double ChainContrast::compute_value(const Vector& theta) const {
  return log_likelihoods(EvaluatedChain(*chain_, theta)).sum();
}

double ChainContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  return differentiate(*chain_, theta, gradient, nullptr);
}

double ChainContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                      Matrix& hessian) const {
  return differentiate(*chain_, theta, gradient, &hessian);
}

Vector ChainContrast::compute_terms(const Vector& theta) const {
  Matrix predicted(chain_->rows(), chain_->states);
  compute_state_probabilities(EvaluatedChain(*chain_, theta), StateProbabilityKind::predicted,
                              predicted.data());
  const RowMatrix log_densities = tabulate(*chain_->emission, theta, Quantity::values);
  Vector terms(predicted.rows());
  for (Index t = 0; t < terms.size(); ++t) {
    const auto row = log_densities.row(chain_->emission->row(t));
    const double maximum = row.maxCoeff();
    double density = 0;
    for (Index j = 0; j < row.size(); ++j) density += predicted(t, j) * std::exp(row[j] - maximum);
    terms[t] = maximum + std::log(density);
  }
  return terms;
}

Matrix ChainContrast::compute_scores(const Vector& theta) const {
  return row_scores(*chain_, theta);
}

bool Likelihood::is_degenerate(const Vector& theta) const {
  const FormulaTerm& emission = model_.emission();
  Matrix widths = emission.by_part(&Formulas::widths, theta, {});
  if (!widths.size()) return false;
  widths = widths.array().isNaN().select(-1, widths.cwiseAbs());
  widths.array().colwise() /= widths.rowwise().maxCoeff().cwiseAbs().array().eval();
  const Vector ratios = (widths.array() < 0).select(1, widths).colwise().minCoeff();
  if (ratios.minCoeff() > kNarrowWidthRatio) return false;
  Matrix distributions(model_.chain->rows(), ratios.size());
  compute_state_probabilities(EvaluatedChain(*model_.chain, theta), StateProbabilityKind::smoothed,
                              distributions.data());
  for (Index j = 0; j < ratios.size(); ++j) {
    const auto& inputs = emission.parts()[j].inputs;
    const double free = std::ranges::count_if(inputs, [&](int k) { return emission.is_free(k); });
    const double min_rows = free / model_.hints->observed + kSpareRows;
    if (!free || ratios[j] > kNarrowWidthRatio) continue;
    if (ratios[j] < kDegenerateWidthRatio ||
        count_distinct_rows(model_, distributions.col(j)) < min_rows)
      return true;
  }
  return false;
}

Vector Likelihood::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  const Matrix visits = model_.hints->keys_are_weighted
                            ? expect(EvaluatedChain(*model_.chain, theta)).emission
                            : Matrix();
  const Vector ordered = model_.ordered(theta, visits);
  return feasible_set.contains(ordered) ? ordered : theta;
}

}  // namespace rootn::hmm
