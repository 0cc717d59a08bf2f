#include "predictors/predictor_sum.hpp"

#include <numeric>

#include "base/parallel.hpp"

namespace rootn {
namespace {

// Each task has its own sums, which are added in order, so no result depends on the thread count.
constexpr Index kMaxTasks = 16, kMinTaskRows = 2048;
constexpr Index kMaxTaskEntries = Index(1) << 23;  // of all the tasks' Hessians: 64 MB

/// The tape that prepares the data reads no predictor, so any column can stand for one.
Table append_placeholders(Table table, int count) {
  table.columns.insert(table.columns.end(), count, table.columns[0]);
  return table;
}

Matrix add_matrices(std::vector<Matrix> parts) {
  for (std::size_t k = 1; k < parts.size(); ++k) parts[0] += parts[k];
  return std::move(parts[0]);
}

void add_rows(const Matrix& addends, Index begin, int count, Matrix& outputs) {
  for (Index k = 0; k < addends.cols(); ++k)
    for (int i = 0; i < count; ++i) outputs(i, k) += addends(begin + i, k);
}

}  // namespace

PredictorSum::PredictorSum(const RowProgram& rows, const PredictorProgram& program,
                           std::vector<double> constants, const Table& table)
    : RowSum(rows, std::move(constants), append_placeholders(table, program.predictor_count)),
      predictors_(program),
      derived_(table.rows, program.derive.row_outputs.size()),
      offsets_{0} {
  evaluate_tape(program.derive, nullptr, table, nullptr, derived_.data(), table.rows);
  const auto get_column = [&](Index k) -> const double* {
    const Index given_count = table.columns.size();
    return k < given_count ? table.columns[k] : derived_.col(k - given_count).data();
  };
  weights_ = get_column(program.weight_column);
  for (const LinearVariable& variable : program.variables) {
    for (const Index k : variable.columns) columns_.push_back(get_column(k));
    parameters_.insert(parameters_.end(), variable.parameters.begin(), variable.parameters.end());
    offsets_.push_back(columns_.size());
  }
  const Index width = columns_.size();
  task_count_ = std::clamp<Index>(
      std::min(table.rows / kMinTaskRows, kMaxTaskEntries / (width * width)), 1, kMaxTasks);
}

double PredictorSum::estimate_evaluation_cost() const {
  return RowSum::estimate_evaluation_cost() + double(table_.rows) * columns_.size();
}

ColumnBlock PredictorSum::get_block(Index a, Index begin, int count) const {
  return {{&columns_[offsets_[a]], predictors_.variables[a].columns.size()}, begin, count};
}

void PredictorSum::compute_variable(Index a, const Vector& theta, Index begin, int count,
                                    double* result) const {
  thread_local std::vector<double> coefficients;
  coefficients.clear();
  for (const Index j : predictors_.variables[a].parameters) coefficients.push_back(theta[j]);
  multiply_block(get_block(a, begin, count), coefficients.data(), result);
}

/// Returns the tape's scalar output, if it has one.
double PredictorSum::run_tape(const Tape& tape, const Vector& theta, double cost_per_row,
                              const BlockVisitor& visit) const {
  const int predictor_count = predictors_.predictor_count;
  const Index first_predictor = program_.prepare.column_input_count - predictor_count;
  const Index block_count = (table_.rows + kProductBlockRows - 1) / kProductBlockRows;
  const double* scalars = gather_inputs(theta);
  Matrix sums = Matrix::Zero(tape.sums.size(), task_count_);
  parallel_for(task_count_, estimate_evaluation_cost() + table_.rows * cost_per_row,
               [&](Index task) {
                 Evaluator evaluator(tape, scalars);
                 Matrix values(kProductBlockRows, predictor_count);
                 Matrix outputs(kProductBlockRows, tape.row_outputs.size());
                 std::vector<const double*> columns(table_.columns.size());
                 const Index end_block = (task + 1) * block_count / task_count_;
                 for (Index block = task * block_count / task_count_; block < end_block; ++block) {
                   check_interrupt();
                   const Index begin = block * kProductBlockRows;
                   const int count = std::min<Index>(kProductBlockRows, table_.rows - begin);
                   for (std::size_t k = 0; k < columns.size(); ++k)
                     columns[k] = table_.columns[k] + begin;
                   for (int a = 0; a < predictor_count; ++a) {
                     compute_variable(a, theta, begin, count, &values(0, a));
                     columns[first_predictor + a] = &values(0, a);
                   }
                   for (int row = 0; row < count; row += evaluator.get_block_size()) {
                     const int size = std::min(evaluator.get_block_size(), count - row);
                     evaluator.run_block(columns.data(), row, size);
                     for (Index k = 0; k < outputs.cols(); ++k)
                       std::copy_n(evaluator.get_row_output(k), size, &outputs(row, k));
                   }
                   if (visit) visit(task, begin, count, outputs);
                 }
                 evaluator.add_sums(sums.col(task).data());
               });
  double value = 0;
  const Vector totals = sums.rowwise().sum();
  Evaluator(tape, scalars).run_epilogue(&value, totals.data());
  return value;
}

void PredictorSum::add_gradient(Index begin, int count, const Matrix& outputs, double* sums) const {
  for (std::size_t a = 0; a < predictors_.variables.size(); ++a)
    add_transposed_product(get_block(a, begin, count), &outputs(0, a), sums + offsets_[a]);
}

void PredictorSum::add_product(Index a, Index b, Index begin, int count, const double* weights,
                               Matrix& sums) const {
  add_weighted_product(get_block(a, begin, count), weights, get_block(b, begin, count),
                       &sums(offsets_[a], offsets_[b]), sums.rows());
}

/// `sums` has a column for each task.
Vector PredictorSum::scatter_gradient(const Matrix& sums) const {
  Vector gradient = Vector::Zero(size());
  for (Index task = 0; task < sums.cols(); ++task)
    for (Index i = 0; i < sums.rows(); ++i) gradient[parameters_[i]] += sums(i, task);
  return gradient;
}

/// Reads the lower triangle of `sums`. Several variables can share a parameter.
Matrix PredictorSum::scatter_products(const Matrix& sums) const {
  Matrix result = Matrix::Zero(size(), size());
  for (Index j = 0; j < sums.cols(); ++j) {
    result(parameters_[j], parameters_[j]) += sums(j, j);
    for (Index i = j + 1; i < sums.rows(); ++i) {
      result(parameters_[i], parameters_[j]) += sums(i, j);
      result(parameters_[j], parameters_[i]) += sums(i, j);
    }
  }
  return result;
}

/// X_a' diag(w) X_a / sum(w), for each variable with a constant curvature.
const Matrix& PredictorSum::get_mean_products() const {
  const std::lock_guard lock(mean_products_mutex_);
  if (mean_products_.size()) return mean_products_;
  Matrix sums = Matrix::Zero(columns_.size(), columns_.size());
  for (Index begin = 0; begin < table_.rows; begin += kProductBlockRows) {
    check_interrupt();
    const int count = std::min<Index>(kProductBlockRows, table_.rows - begin);
    for (int a = 0; a < predictors_.predictor_count; ++a)
      if (predictors_.variables[a].has_constant_curvature)
        add_product(a, a, begin, count, weights_ + begin, sums);
  }
  return mean_products_ = sums / std::reduce(weights_, weights_ + table_.rows);
}

double PredictorSum::compute_value(const Vector& theta) const {
  return run_tape(program_.value, theta, 0, {});
}

double PredictorSum::compute_gradient(const Vector& theta, Vector& gradient) const {
  Matrix sums = Matrix::Zero(columns_.size(), task_count_);
  const double value = run_tape(program_.gradient, theta, columns_.size(),
                                [&](Index task, Index begin, int count, const Matrix& outputs) {
                                  add_gradient(begin, count, outputs, &sums(0, task));
                                });
  gradient = scatter_gradient(sums);
  return value;
}

double PredictorSum::compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const {
  return compute_hessian(theta, {}, gradient, hessian);
}

double PredictorSum::compute_hessian(const Vector& theta, const Matrix& addends, Vector& gradient,
                                     Matrix& hessian) const {
  const Index width = columns_.size(), variable_count = predictors_.variables.size();
  Matrix gradients = Matrix::Zero(width, task_count_);
  std::vector<Matrix> products(task_count_, Matrix::Zero(width, width));
  const auto visit = [&](Index task, Index begin, int count, Matrix& outputs) {
    add_rows(addends, begin, count, outputs);
    add_gradient(begin, count, outputs, &gradients(0, task));
    for (Index a = 0, k = variable_count; a < variable_count; ++a)
      for (Index b = 0; b <= a; ++b, ++k) {
        const double* curvatures = &outputs(0, k);
        if (a == b && predictors_.variables[a].has_constant_curvature)
          products[task](offsets_[a], offsets_[a]) += std::reduce(curvatures, curvatures + count);
        else
          add_product(a, b, begin, count, curvatures, products[task]);
      }
  };
  const double value = run_tape(program_.hessian, theta, 0.5 * width * width, visit);
  Matrix sums = add_matrices(std::move(products));
  for (Index a = 0; a < variable_count; ++a) {
    if (!predictors_.variables[a].has_constant_curvature) continue;
    const Matrix& means = get_mean_products();
    const double total_curvature = sums(offsets_[a], offsets_[a]);
    for (Index j = offsets_[a]; j < offsets_[a + 1]; ++j)
      for (Index i = j; i < offsets_[a + 1]; ++i) sums(i, j) = total_curvature * means(i, j);
  }
  gradient = scatter_gradient(gradients);
  hessian = scatter_products(sums);
  return value;
}

Matrix PredictorSum::compute_scores(const Vector& theta) const { return compute_scores(theta, {}); }

Matrix PredictorSum::compute_scores(const Vector& theta, const Matrix& addends) const {
  Matrix scores = Matrix::Zero(table_.rows, size());
  run_tape(program_.scores, theta, columns_.size(),
           [&](Index, Index begin, int count, Matrix& outputs) {
             add_rows(addends, begin, count, outputs);
             for (Index a = 0; a < outputs.cols(); ++a)
               for (Index j = offsets_[a]; j < offsets_[a + 1]; ++j) {
                 double* column = &scores(begin, parameters_[j]);
                 for (int i = 0; i < count; ++i)
                   column[i] += outputs(i, a) * columns_[j][begin + i];
               }
           });
  return scores;
}

Matrix PredictorSum::compute_score_variance(const Vector& theta) const {
  const Index width = columns_.size();
  std::vector<Matrix> products(task_count_, Matrix::Zero(width, width));
  const auto visit = [&](Index task, Index begin, int count, const Matrix& outputs) {
    double weights[kProductBlockRows];
    for (Index a = 0; a < outputs.cols(); ++a)
      for (Index b = 0; b <= a; ++b) {
        for (int i = 0; i < count; ++i) weights[i] = outputs(i, a) * outputs(i, b);
        add_product(a, b, begin, count, weights, products[task]);
      }
  };
  run_tape(program_.scores, theta, 0.5 * width * width, visit);
  return scatter_products(add_matrices(std::move(products)));
}

Vector PredictorSum::compute_terms(const Vector& theta) const {
  Vector terms(table_.rows);
  run_tape(program_.terms, theta, 0, [&](Index, Index begin, int count, const Matrix& outputs) {
    std::copy_n(outputs.data(), count, &terms[begin]);
  });
  return terms;
}

Matrix PredictorSum::compute_variables(const Vector& theta) const {
  Matrix values(table_.rows, predictors_.variables.size());
  for (Index begin = 0; begin < table_.rows; begin += kProductBlockRows)
    for (Index a = 0; a < values.cols(); ++a)
      compute_variable(a, theta, begin, std::min<Index>(kProductBlockRows, table_.rows - begin),
                       &values(begin, a));
  return values;
}

}  // namespace rootn
