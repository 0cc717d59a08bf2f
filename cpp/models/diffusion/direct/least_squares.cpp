#include "models/diffusion/direct/least_squares.hpp"

#include "base/parallel.hpp"
#include "models/diffusion/direct/regression_rows.hpp"

namespace rootn::sde {
namespace {

/// A data set that fails any of these tests is left to the multistart search.
struct LeastSquaresOptions {
  /// From g = 0, a regular problem needs 4 or 5.
  int max_iterations = 16;
  /// In standard errors. The Hessian is from before this step, so its error is this over sqrt(n).
  double max_last_step = 1e-5;
  /// A matrix with a smaller relative pivot has lost half its digits.
  double min_pivot = 1e-8;
  /// A step that leaves a smaller fraction of Q has cancelled too many digits to be the last.
  double min_step_ratio = 1e-3;
  /// A smaller fraction of the initial Q may be rounding error: the model fits exactly.
  double min_total_ratio = 1e-12;
  /// The relative rounding error of Q, by which a step may seem to increase it.
  double relative_noise = 1e-13;
  /// Q is log-convex in g and convex in b. It can have several minima only if the two interact,
  /// through few rows or a row of extreme weight. b may remove this fraction of the curvature in g.
  double min_rows_per_parameter = 12, max_interaction = 0.1;
  /// theta must reproduce the natural parameters to this many standard errors.
  double max_inversion_error = 1e-6;
};
constexpr LeastSquaresOptions kLeastSquaresOptions;

/// Sweeps rows [begin, end) of a symmetric S, which after all rows is minus the inverse of
/// `original`. Returns whether each pivot is safely positive.
bool sweep_rows(Matrix& S, const Matrix& original, Index begin, Index end) {
  const Index n = S.rows();
  for (Index k = begin; k < end; ++k) {
    if (!(S(k, k) > kLeastSquaresOptions.min_pivot * std::abs(original(k, k)))) return false;
    const double inverse = 1 / S(k, k);
    for (Index i = 0; i < n; ++i)
      for (Index j = 0; j <= i && i != k; ++j)
        if (j != k) S(j, i) = S(i, j) -= S(i, k) * inverse * S(k, j);
    for (Index i = 0; i < n; ++i) S(i, k) = S(k, i) = i == k ? -inverse : S(i, k) * inverse;
  }
  return true;
}

double estimate_pass_cost(const LeastSquaresProgram& program) {
  return program.columns.estimate_row_cost() + 5 * program.columns.row_outputs.size();
}

/// Solves one data set after another. Its matrices are so small that allocating them, or calling a
/// blocked product, would cost more than the arithmetic.
class LeastSquaresSolver {
 public:
  LeastSquaresSolver(const LeastSquaresProgram& program, std::span<const double> constants,
                     const FeasibleSet& feasible_set)
      : program_(program),
        feasible_set_(feasible_set),
        p_(feasible_set.size()),
        k_(program.linear_count),
        q_(k_ + program.exponent_count),
        inputs_(program.columns.scalar_input_count),
        theta_(p_),
        natural_(q_ + 1),
        gradient_(q_),
        step_(q_),
        expansion_(p_ + p_ * p_ + 1),
        curvature_(q_, q_),
        information_(Matrix::Zero(p_, p_)),
        product_(p_, p_),
        hessian_(p_, p_),
        score_variance_(p_, p_) {
    std::ranges::copy(constants, inputs_.data() + p_);
  }

  bool solve(const Segments& segments, Index i, LeastSquaresResults& results) {
    segments.select(i, table_);
    double* constants = inputs_.data() + p_;
    evaluate_tape(program_.prepare, constants, table_,
                  constants + program_.prepare.scalar_input_count);
    if (table_.rows <= kChunkSize) rows_ = create_rows(table_, columns_);
    if (!minimize_squares()) return false;
    inputs_.head(p_) = natural_.head(p_);
    evaluate_tape(program_.parameters, inputs_.data(), table_, theta_.data());
    if (!feasible_set_.contains(theta_) || feasible_set_.find_bounds_reached(theta_).any())
      return false;
    inputs_.head(p_) = theta_;
    evaluate_tape(program_.expansion, inputs_.data(), table_, expansion_.data());
    for (Index j = 0; j < p_; ++j)
      if (!(std::abs(expansion_[j] - natural_[j]) * std::sqrt(information_(j, j)) <
            kOptions.max_inversion_error))
        return false;

    // The gradient is 0, so the Jacobian alone converts the Hessian.
    const double* jacobian = &expansion_[p_];
    transform(information_, jacobian, hessian_.data());
    if (!sweep_rows(inverse_ = hessian_, hessian_, 0, p_)) return false;
    compute_gram(RegressionSums::scores);
    transform(gram_, jacobian, score_variance_.data());
    transform(score_variance_, inverse_.data(), results.sandwiches.row(i).data());
    for (Index j = 0; j < p_ * p_; ++j)
      results.hessians(i, j) = -hessian_(j), results.inverses(i, j) = -inverse_(j);
    results.thetas.row(i) = theta_;
    return std::isfinite(results.values[i] = value_ + expansion_[p_ + p_ * p_]);
  }

 private:
  static constexpr const LeastSquaresOptions& kOptions = kLeastSquaresOptions;

  RegressionRows create_rows(const Table& table, Vector& storage) const {
    constexpr Index kMultiple = kRegressionRowMultiple;
    // One more cache line keeps the columns in different sets of the cache.
    const Index stride = (table.rows + kMultiple - 1) / kMultiple * kMultiple + 8;
    if (storage.size() < stride * (q_ + 1)) storage.resize(stride * (q_ + 1));
    evaluate_tape(program_.columns, inputs_.data(), table, nullptr, storage.data(), stride);
    for (Index j = 0; j <= q_; ++j)
      std::fill_n(&storage[j * stride + table.rows], stride - table.rows, 0);
    return {storage.data(), stride, table.rows, program_.linear_count, program_.exponent_count};
  }

  /// A long table recomputes its columns chunk by chunk, which bounds the memory.
  void compute_gram(RegressionSums kind) {
    gram_.setZero(q_ + 1, q_ + 1);
    if (table_.rows <= kChunkSize) {
      add_regression_sums(rows_, kind, natural_.data(), gram_.data());
    } else {
      Matrix parts = Matrix::Zero(gram_.size(), count_chunks(table_.rows));
      parallel_for(parts.cols(), table_.rows * estimate_pass_cost(program_), [&](Index chunk) {
        thread_local Vector storage;
        Table part{table_.columns, std::min(kChunkSize, table_.rows - chunk * kChunkSize)};
        for (const double*& column : part.columns) column += chunk * kChunkSize;
        add_regression_sums(create_rows(part, storage), kind, natural_.data(), &parts(0, chunk));
      });
      for (Index k = 0; k < parts.size(); ++k) gram_(k % gram_.size()) += parts(k);
    }
    for (Index i = 0; i <= q_; ++i)
      for (Index j = 0; j < i; ++j) gram_(j, i) = gram_(i, j);
  }

  /// Newton's method. It leaves the natural parameters and their information in their members.
  bool minimize_squares() {
    const double n = table_.rows;
    if (q_ > k_ && n < kOptions.min_rows_per_parameter * p_) return false;
    natural_.setZero();
    double initial_sum = 0, best_sum = kInfinity;
    for (int iteration = 0; iteration < kOptions.max_iterations; ++iteration) {
      compute_gram(RegressionSums::squares);
      const double Q = gram_(q_, q_);
      if (!iteration) initial_sum = Q;
      if (!(Q < best_sum * (1 + kOptions.relative_noise))) {
        if (!iteration) return false;
        natural_.head(q_) -= step_ /= 2;
        continue;
      }
      best_sum = Q;
      differentiate_squares();
      const bool is_joint = compute_step(true);
      if (!is_joint && !compute_step(false)) return false;
      natural_.head(q_) += step_;

      const double decrease = -step_.dot(gradient_) / 2, minimum = Q * (1 - decrease);
      if (q_ == k_ ? 1 - decrease > kOptions.min_step_ratio
                   : n * decrease < kOptions.max_last_step * kOptions.max_last_step) {
        const double variance = q_ < p_ ? minimum / n : 1;
        for (Index i = 0; i < q_; ++i)
          for (Index j = 0; j < q_; ++j) information_(i, j) = curvature_(i, j) * Q / (2 * variance);
        if (q_ < p_) natural_[q_] = std::log(variance), information_(q_, q_) = n / 2;
        value_ = -(minimum / variance + n * std::log(variance)) / 2;
        return is_joint && minimum > kOptions.min_total_ratio * initial_sum;
      }
    }
    return false;
  }

  /// The derivatives of log Q, except that the block of b is that of the normal equations.
  void differentiate_squares() {
    const double inverse = 1 / gram_(q_, q_);
    for (Index i = 0; i < q_; ++i) {
      gradient_[i] = (i < k_ ? 2 : -1) * gram_(i, q_) * inverse;
      for (Index j = 0; j <= i; ++j)
        curvature_(i, j) = curvature_(j, i) =
            i < k_ ? 2 * gram_(i, j) * inverse
                   : (j < k_ ? -2 : 1) * gram_(i, j) * inverse - gradient_[i] * gradient_[j];
    }
  }

  /// A joint step fails if b and g interact. Otherwise each takes its own step.
  bool compute_step(bool is_joint) {
    swept_ = curvature_;
    for (Index i = k_; i < q_ && !is_joint; ++i)
      for (Index j = 0; j < k_; ++j) swept_(i, j) = swept_(j, i) = 0;
    if (!sweep_rows(swept_, curvature_, 0, k_)) return false;
    for (Index i = k_; i < q_; ++i)
      if (swept_(i, i) < (1 - kOptions.max_interaction) * curvature_(i, i)) return false;
    if (!sweep_rows(swept_, curvature_, k_, q_)) return false;
    for (Index i = 0; i < q_; ++i) step_[i] = swept_.col(i).dot(gradient_);
    return true;
  }

  /// Writes Z' S Z, for the first p rows and columns of S, and a Z that is stored by rows.
  void transform(const Matrix& S, const double* Z, double* result) {
    for (Index i = 0; i < p_; ++i)
      for (Index j = 0; j < p_; ++j) {
        double sum = 0;
        for (Index k = 0; k < p_; ++k) sum += S(k, i) * Z[k * p_ + j];
        product_(i, j) = sum;
      }
    for (Index i = 0; i < p_; ++i)
      for (Index j = 0; j <= i; ++j) {
        double sum = 0;
        for (Index k = 0; k < p_; ++k) sum += Z[k * p_ + i] * product_(k, j);
        result[i * p_ + j] = result[j * p_ + i] = sum;
      }
  }

  const LeastSquaresProgram& program_;
  const FeasibleSet& feasible_set_;
  const Index p_, k_, q_;  // the sizes of theta, of b, and of b and g together
  Table table_;
  RegressionRows rows_{};  // of a short table
  Vector inputs_, theta_, natural_, gradient_, step_, expansion_, columns_;
  Matrix curvature_, information_, product_, hessian_, score_variance_, gram_, swept_, inverse_;
  double value_ = kNaN;  // the part of H that depends on the natural parameters
};

}  // namespace

LeastSquaresResults solve_least_squares(const LeastSquaresProgram& program,
                                        std::span<const double> constants, const Segments& segments,
                                        const FeasibleSet& feasible_set) {
  const Index count = segments.size(), p = feasible_set.size();
  LeastSquaresResults results{Flags(count),
                              Vector(count),
                              RowMatrix(count, p),
                              RowMatrix(count, p * p),
                              RowMatrix(count, p * p),
                              RowMatrix(count, p * p)};
  // Short data sets share a task, which hides the cost of creating its solver.
  constexpr Index kRowsPerTask = 1 << 15, kPassesPerFit = 6;
  const Index group_size = 1 + kRowsPerTask * count / (segments.table.rows + 1);
  const double cost = segments.table.rows * kPassesPerFit * estimate_pass_cost(program);
  parallel_for_with_progress((count + group_size - 1) / group_size, cost, [&](Index task) {
    LeastSquaresSolver solver(program, constants, feasible_set);
    for (Index i = task * group_size; i < std::min(count, (task + 1) * group_size); ++i)
      results.is_solved[i] = solver.solve(segments, i, results);
  });
  return results;
}

}  // namespace rootn::sde
