#include "models/iid/sample.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "contrast/subsample.hpp"

namespace rootn {
namespace {

constexpr double kIntegralCost = 2e4;
constexpr Index kIntegralsPerTask = 256;
// One start is usually enough, so a subsample must save more than for a multistart search.
constexpr SubsampleOptions kSubsampleOptions{.min_rows = 2048, .min_reduction = 4};

std::vector<double> get_first_row(const Table& table, int width) {
  std::vector<double> row(width);
  for (int j = 0; j < width; ++j) row[j] = table.rows ? table.columns[j][0] : 0;
  return row;
}

std::unique_ptr<RowSum> create_sum(const SampleProgram& program, const Table& table) {
  std::vector<double> constants = get_first_row(table, program.width());
  if (!program.predictors)
    return std::make_unique<RowSum>(program.rows, std::move(constants), table);
  return std::make_unique<PredictorSum>(program.rows, *program.predictors, std::move(constants),
                                        table);
}

/// Joins an integral to that over a neighbouring interval. Both are (log mass, means).
void merge_integrals(Eigen::Ref<Vector> total_integral, const Eigen::Ref<const Vector>& other) {
  if (other[0] == -kInfinity) return;
  if (total_integral[0] == -kInfinity) return void(total_integral = other);
  const double max_log_mass = std::max(total_integral[0], other[0]);
  const double log_mass =
      max_log_mass + std::log1p(std::exp(-std::abs(total_integral[0] - other[0])));
  total_integral += std::exp(other[0] - log_mass) * (other - total_integral);
  total_integral[0] = log_mass;
}

}  // namespace

Sample::Sample(const SampleProgram& program, const Table& table, RowMatrix starts)
    : program_(program),
      table_(table),
      sum_(create_sum(program, table)),
      starts_(std::move(starts)) {
  if (program.integrands.empty()) return;
  const double *lower = ends(0), *upper = ends(1);
  for (Index row = 0; row < table.rows; ++row)
    if (lower[row] != upper[row]) integrated_.push_back(row);
  std::ranges::stable_sort(integrated_, {}, [=](Index row) {
    return std::tuple(std::isinf(lower[row]), upper[row], -lower[row]);
  });
}

std::unique_ptr<Sample> Sample::gather(const SampleProgram& program, const Table& table,
                                       const std::vector<Index>& rows, const double* weights,
                                       RowMatrix starts) {
  Matrix copy(rows.size(), program.columns());
  Table part{{}, copy.rows()};
  for (Index j = 0; j < copy.cols(); ++j) {
    const double* from = weights && j + 1 == copy.cols() ? weights : table.columns[j];
    for (Index i = 0; i < copy.rows(); ++i) copy(i, j) = from[rows[i]];
    part.columns.push_back(copy.col(j).data());
  }
  auto sample = std::make_unique<Sample>(program, part, std::move(starts));
  sample->owned_ = std::move(copy);
  return sample;
}

double Sample::estimate_evaluation_cost() const {
  return sum_->estimate_evaluation_cost() + kIntegralCost * integrated_.size();
}

Index Sample::count_variables() const {
  return program_.predictors ? program_.predictors->variables.size() : size();
}

Matrix Sample::integrals(const Integrand& integrand, const Vector& theta) const {
  const Index count = integrated_.size(), q = count_variables();
  const Index covariates = integrand.values.scalar_input_count - q;
  const Matrix variables =
      program_.predictors ? get_predictor_sum()->compute_variables(theta) : Matrix();
  const double *lower = ends(0), *upper = ends(1);
  Matrix result(1 + integrand.functions(), count);
  const Index tasks = (count + kIntegralsPerTask - 1) / kIntegralsPerTask;
  parallel_for(tasks, count * kIntegralCost, [&](Index task) {
    Vector scalars(q + covariates);
    std::optional<Integrator> integrator;
    const Index begin = task * kIntegralsPerTask;
    for (Index i = begin; i < std::min(count, begin + kIntegralsPerTask); ++i) {
      const Index row = integrated_[i], last = integrated_[i - (i > begin)];
      for (Index j = 0; j < q; ++j) scalars[j] = variables.size() ? variables(row, j) : theta[j];
      for (Index j = 0; j < covariates; ++j)
        scalars[q + j] = table_.columns[program_.width() + j][row];
      if (!integrator) integrator.emplace(integrand, scalars.data());
      const bool is_same_distribution = !integrator->reset(scalars.data()) && i > begin;
      // An interval that extends the last one needs only the new segment.
      const bool downward =
          is_same_distribution && upper[row] == upper[last] && lower[row] <= lower[last];
      const bool upward = is_same_distribution && !downward && lower[row] == lower[last] &&
                          upper[row] > upper[last];
      const Integral& integral = integrator->integrate(upward ? upper[last] : lower[row],
                                                       downward ? lower[last] : upper[row]);
      result(0, i) = integral.error < 1e-4 ? integral.log_mass : kNaN;
      result.col(i).tail(integral.means.size()) = integral.means;
      if (downward || upward) merge_integrals(result.col(i), result.col(i - 1));
    }
  });
  return result;
}

double Sample::compute_value(const Vector& theta) const {
  double value = sum_->compute_value(theta);
  if (integrated_.empty() || !std::isfinite(value)) return value;
  const Matrix interval_integrals = integrals(program_.integrands[0], theta);
  for (Index i = 0; i < interval_integrals.cols(); ++i)
    value += weight(integrated_[i]) * interval_integrals(0, i);
  return value;
}

double Sample::compute_gradient(const Vector& theta, Vector& gradient) const {
  return integrated_.empty() ? sum_->compute_gradient(theta, gradient)
                             : Contrast::compute_gradient(theta, gradient);
}

/// The derivatives of log P(interval) are E[s] and E[s' + s s'] - E[s] E[s]', given the interval.
Matrix Sample::differentiate_integrals(const Vector& theta) const {
  Matrix result = integrals(program_.integrands[1], theta);
  const Index q = count_variables();
  for (Index i = 0; i < result.cols(); ++i) {
    for (Index a = 0, k = 1 + q; a < q; ++a)
      for (Index b = 0; b <= a; ++b) result(k++, i) -= result(1 + a, i) * result(1 + b, i);
    result.col(i) *= weight(integrated_[i]);
  }
  return result;
}

double Sample::compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  if (integrated_.empty() || !std::isfinite(sum_->compute_value(theta)))
    return sum_->compute_hessian(theta, gradient, hessian);
  const Matrix derivatives = differentiate_integrals(theta);
  const Vector total = derivatives.rowwise().sum();
  if (const PredictorSum* predictor_sum = get_predictor_sum()) {
    Matrix addends = Matrix::Zero(table_.rows, derivatives.rows() - 1);
    for (Index i = 0; i < derivatives.cols(); ++i)
      for (Index k = 0; k < addends.cols(); ++k) addends(integrated_[i], k) = derivatives(1 + k, i);
    return total[0] + predictor_sum->compute_hessian(theta, addends, gradient, hessian);
  }
  const double value = sum_->compute_hessian(theta, gradient, hessian);
  gradient += total.segment(1, size());
  hessian += unpack_symmetric(total.data() + 1 + size(), size());
  return value + total[0];
}

Vector Sample::compute_terms(const Vector& theta) const {
  Vector terms = sum_->compute_terms(theta);
  if (!integrated_.empty())
    terms(integrated_) += integrals(program_.integrands[0], theta).row(0).transpose();
  return terms;
}

Matrix Sample::compute_scores(const Vector& theta) const {
  if (integrated_.empty()) return sum_->compute_scores(theta);
  const Matrix derivatives = differentiate_integrals(theta);
  Matrix addends = Matrix::Zero(table_.rows, count_variables());
  for (Index i = 0; i < derivatives.cols(); ++i)
    for (Index k = 0; k < addends.cols(); ++k)
      addends(integrated_[i], k) = derivatives(1 + k, i) / std::sqrt(weight(integrated_[i]));
  if (const PredictorSum* predictor_sum = get_predictor_sum())
    return predictor_sum->compute_scores(theta, addends);
  return addends += sum_->compute_scores(theta);
}

Matrix Sample::compute_score_variance(const Vector& theta) const {
  return integrated_.empty() ? sum_->compute_score_variance(theta)
                             : Contrast::compute_score_variance(theta);
}

std::unique_ptr<Contrast> Sample::create_subsample() const {
  const std::vector<Index> rows = choose_subsample_rows(table_.rows, size(), kSubsampleOptions);
  return rows.empty() ? nullptr : gather(program_, table_, rows, nullptr, starts_);
}

bool Sample::is_degenerate(const Vector& theta) const {
  if (program_.collapsed.scalar_outputs.empty()) return false;
  Vector scalars(size() + 1);
  scalars.head(size()) = theta;
  scalars[size()] =
      program_.weighted ? Vector::Map(table_.columns.back(), table_.rows).sum() : table_.rows;
  double collapsed;
  Evaluator(program_.collapsed, scalars.data()).run_epilogue(&collapsed);
  return collapsed > 0;
}

Vector Sample::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  Vector result = sum_->canonicalize(theta, feasible_set);
  if (program_.canonical.scalar_outputs.empty()) return result;
  Vector canonical_theta(size());
  Evaluator(program_.canonical, result.data()).run_epilogue(canonical_theta.data());
  return feasible_set.contains(canonical_theta) ? canonical_theta : result;
}

double SampleProgram::estimate_evaluation_cost(Index samples, Index count) const {
  const double integral = integrands.empty() ? 0 : kIntegralCost;
  const double products = predictors ? rows.guess.scalar_outputs.size() : 0;
  return 2000 * samples + (rows.value.estimate_row_cost() + products + integral) * count;
}

}  // namespace rootn
