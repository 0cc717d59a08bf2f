#include "models/state_space/nonlinear/sigma_point_filter.hpp"

#include <cmath>
#include <utility>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "numerics/array_math.hpp"

namespace rootn::filtering {
namespace {

struct ModeOptions {
  /// Newton's method ends with a step of 1e-6 standard deviations, so the terms are smooth in
  /// theta.
  double max_squared_step = 1e-12;
  /// A shorter step than this is taken without a test, which rounding could fail.
  double min_tested_squared_step = 1e-6;
  int max_iterations = 100, max_halvings = 40;
  /// Where the posterior is not log-concave, the prior's precision is multiplied by this until it
  /// is.
  double damping_factor = 4;
};
constexpr ModeOptions kModeOptions;

/// The state of one pass.
class SigmaPointPass {
 public:
  SigmaPointPass(const SigmaPointProblem& problem, const Vector& theta)
      : problem_(problem),
        m_(problem.get_state_count()),
        parameter_count_(theta.size()),
        scalars_(Vector::Zero(theta.size() + problem.values.cols() + std::max<Index>(3, m_))),
        extra_scalars_(scalars_.data() + theta.size() + problem.values.cols()),
        step_tape_(problem.step, scalars_.data()),
        log_density_(problem.log_density, scalars_.data()),
        derivatives_(problem.derivatives, scalars_.data()),
        initial_(problem.initial, scalars_.data()),
        points_(problem.weights.size(), m_),
        whitened_points_(points_.rows(), m_),
        ensemble_(problem.design.rows(), m_),
        moved_ensemble_(ensemble_.rows(), m_),
        log_densities_(points_.rows(), 1),
        columns_(get_columns(points_)),
        step_columns_(problem.step.column_input_count),
        ensemble_weights_(Vector::Constant(ensemble_.rows(), 1.0 / ensemble_.rows())),
        outputs_(1 + m_ + m_ * (m_ + 1) / 2),
        weights_(points_.rows()),
        mode_(m_),
        gradient_(m_),
        step_(m_),
        precision_(m_, m_),
        product_(m_, m_) {
    std::ranges::copy(theta, scalars_.data());
  }

  void load_row(Index t) {
    const Index count = problem_.values.cols();
    std::copy_n(problem_.values.data() + t * count, count, scalars_.data() + parameter_count_);
  }

  void initialize() {
    initial_.set_inputs(scalars_.data());
    initial_.run_epilogue(outputs_.data());
    state.mean.resize(m_), state.covariance.setZero(m_, m_);
    for (Index j = 0; j < m_; ++j)
      state.mean[j] = outputs_[j], state.covariance(j, j) = std::pow(outputs_[m_ + j], 2);
  }

  /// `cross`, if given, is the covariance of an earlier state with this one, and is updated too.
  void predict(double start, double step, Matrix* cross) {
    const Matrix& design = problem_.design;
    const Index noise_count = problem_.get_noise_count(),
                substep_count = problem_.get_substep_count();
    factor_semidefinite(state.covariance, root_);
    transform_points(design, root_, state.mean, ensemble_);
    split_step(start, step, substep_count, [&](Index k, const auto& times) {
      for (Index j = 0; j < m_; ++j) step_columns_[j] = &ensemble_(0, j);
      for (Index r = 0; r < noise_count; ++r)
        step_columns_[m_ + r] = &design(0, m_ + k % substep_count * noise_count + r);
      std::ranges::copy(times, extra_scalars_);
      step_tape_.set_inputs(scalars_.data());
      evaluate_points(step_tape_, step_columns_, moved_ensemble_);
      ensemble_.swap(moved_ensemble_);
    });
    state.compute(ensemble_, ensemble_weights_);
    if (!cross) return;
    product_ = *cross;  // the regression of the new state on the old one maps each column
    cross->setZero();
    for (Index k = 0; k < m_; ++k) solve_lower(root_, &product_(0, k));
    for (Index j = 0; j < m_; ++j)
      for (Index i = 0; i < m_; ++i) {
        const double slope =
            compute_dot_product(&ensemble_(0, j), &design(0, i), design.rows()) / design.rows();
        for (Index k = 0; k < m_; ++k) (*cross)(j, k) += slope * product_(i, k);
      }
  }

  /// Conditions the state on the row, and returns the log predictive density.
  double update() {
    factor_semidefinite(state.covariance, root_);
    if (!find_mode()) return kNaN;
    // In the coordinates u of x = mean + root u, the points are mode + precision_root'^-1 unit.
    product_.setIdentity();
    double log_determinant = 0;
    for (Index k = 0; k < m_; ++k) {
      solve_lower_transposed(precision_root_, &product_(0, k));
      log_determinant += std::log(precision_root_(k, k));
    }
    Matrix& u = whitened_points_;
    transform_points(problem_.unit_points, product_, mode_, u);
    transform_points(u, root_, state.mean, points_);
    log_density_.set_inputs(scalars_.data());
    evaluate_points(log_density_, columns_, log_densities_);
    for (Index q = 0; q < weights_.size(); ++q) {
      weights_[q] = log_densities_(q, 0) + std::log(problem_.weights[q]);
      for (Index j = 0; j < m_; ++j)
        weights_[q] += (std::pow(problem_.unit_points(q, j), 2) - u(q, j) * u(q, j)) / 2;
    }
    const double log_sum = normalize_log_weights(weights_);
    state.compute(points_, weights_);
    return log_sum - log_determinant;
  }

  Moments state;

 private:
  /// The log-posterior at `mode_`. It leaves the log-density's derivatives in `outputs_`.
  double evaluate_posterior() {
    double log_prior = 0;
    for (Index j = 0; j < m_; ++j) {
      extra_scalars_[j] = state.mean[j];
      for (Index k = 0; k <= j; ++k) extra_scalars_[j] += root_(j, k) * mode_[k];
      log_prior -= mode_[j] * mode_[j] / 2;
    }
    derivatives_.set_inputs(scalars_.data());
    derivatives_.run_epilogue(outputs_.data());
    return outputs_[0] + log_prior;
  }

  /// Sets the log-posterior's gradient, and the root of its negative Hessian.
  void transform_derivatives() {
    const auto get_hessian = [&](Index i, Index j) {
      return outputs_[1 + m_ + std::max(i, j) * (std::max(i, j) + 1) / 2 + std::min(i, j)];
    };
    product_.setZero(), precision_.setIdentity();
    for (Index k = 0; k < m_; ++k) {
      gradient_[k] = -mode_[k];
      for (Index j = k; j < m_; ++j) {
        gradient_[k] += root_(j, k) * outputs_[1 + j];
        for (Index i = 0; i < m_; ++i) product_(i, k) += get_hessian(i, j) * root_(j, k);
      }
      for (Index j = 0; j < m_; ++j)
        for (Index i = j; i < m_; ++i) precision_(j, k) -= root_(i, j) * product_(i, k);
    }
    for (double damping = 1;
         !factor_semidefinite(precision_, precision_root_) && damping < kInfinity;
         damping *= kModeOptions.damping_factor)
      for (Index j = 0; j < m_; ++j) precision_(j, j) += damping;
  }

  bool find_mode() {
    mode_.setZero();
    double value = evaluate_posterior();
    for (int iteration = 0; iteration < kModeOptions.max_iterations && std::isfinite(value);
         ++iteration) {
      transform_derivatives();
      step_ = gradient_;
      solve_lower(precision_root_, step_.data());
      solve_lower_transposed(precision_root_, step_.data());
      double squared_step = 0;
      for (Index j = 0; j < m_; ++j) mode_[j] += step_[j], squared_step += step_[j] * gradient_[j];
      if (!(squared_step > kModeOptions.max_squared_step)) break;
      const double previous_value = std::exchange(value, evaluate_posterior());
      for (int k = 0;
           !(value >= previous_value) && squared_step > kModeOptions.min_tested_squared_step; ++k) {
        if (k == kModeOptions.max_halvings) return true;  // at a kink
        for (Index j = 0; j < m_; ++j) mode_[j] -= step_[j] /= 2;
        value = evaluate_posterior();
      }
    }
    return std::isfinite(value);
  }

  const SigmaPointProblem& problem_;
  Index m_, parameter_count_;
  Vector scalars_;
  double* extra_scalars_;
  Evaluator step_tape_, log_density_, derivatives_, initial_;
  Matrix points_, whitened_points_, ensemble_, moved_ensemble_, log_densities_;
  std::vector<const double*> columns_, step_columns_;
  Vector ensemble_weights_, outputs_, weights_, mode_, gradient_, step_;
  Matrix precision_, product_, root_, precision_root_;
};

}  // namespace

Vector run_sigma_point_filter(const SigmaPointProblem& problem, const Vector& theta,
                              GaussianStates* states) {
  const Index n = problem.steps.size(), m = problem.get_state_count();
  Vector terms = Vector::Constant(n, kNaN);
  if (states) {
    states->predicted_means = states->filtered_means.setConstant(n, m, kNaN);
    states->predicted_covariances = states->filtered_covariances =
        states->cross_covariances.setConstant(n, m * m, kNaN);
  }
  SigmaPointPass pass(problem, theta);
  Matrix cross;
  for (Index t = 0; t < n; ++t) {
    check_interrupt();
    const auto store = [&](RowMatrix& means, RowMatrix& covariances) {
      std::copy_n(pass.state.mean.data(), m, &means(t, 0));
      std::copy_n(pass.state.covariance.data(), m * m, &covariances(t, 0));
    };
    pass.load_row(t);
    if (problem.is_first[t]) pass.initialize();
    if (states) cross = pass.state.covariance;
    const double part = problem.steps[t] / problem.part_counts[t];
    for (Index k = 0; k < problem.part_counts[t]; ++k)
      pass.predict(k * part, part, states ? &cross : nullptr);
    if (states) {
      store(states->predicted_means, states->predicted_covariances);
      for (Index k = 0; k < m * m; ++k)
        states->cross_covariances(t, k) = problem.is_first[t] ? 0 : cross(k / m, k % m);
    }
    const double term = problem.is_observed[t] ? pass.update() : 0;
    if (!std::isfinite(term)) break;
    terms[t] = problem.is_conditioned[t] ? 0 : term;
    if (states) store(states->filtered_means, states->filtered_covariances);
  }
  return terms;
}

double SigmaPointFilter::estimate_evaluation_cost() const {
  const SigmaPointProblem& problem = *problem_;
  const double overhead = 2000;  // of a tape's call on so few points
  const double substep_cost = overhead + problem.design.rows() * problem.step.estimate_row_cost();
  double cost = 0;
  for (const int count : problem.part_counts)
    cost += 5 * overhead + count * (problem.get_substep_count() + 1) * substep_cost;
  return cost;
}

Vector SigmaPointFilter::compute_terms(const Vector& theta) const {
  Vector terms = run_sigma_point_filter(*problem_, theta);
  const auto& [center, slopes, curvatures, metric, offset] = correction_;
  if (!center.size()) return terms;
  Vector shift = theta - center;
  shift /= std::sqrt(1 + compute_quadratic_form(metric, shift));
  const double correction =
      (offset + slopes.dot(shift) + compute_quadratic_form(curvatures, shift) / 2) /
      std::ranges::count(problem_->is_observed, true);
  for (Index t = 0; t < terms.size(); ++t) terms[t] += problem_->is_observed[t] * correction;
  return terms;
}

}  // namespace rootn::filtering
