#include "models/mixed/marginal_contrast.hpp"

#include "base/linear_algebra.hpp"
#include "contrast/budgeted.hpp"
#include "models/mixed/covariance.hpp"
#include "optimize/diagnosis.hpp"
#include "optimize/estimate.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"

namespace rootn::mixed {
namespace {

struct MarginalOptions {
  /// The factor's derivatives in the correlations diverge where it is singular. So they are taken
  /// where its diagonal is this many standard errors from 0, by shrinking the correlations by at
  /// most that fraction. Uncentred covariates give correlations near 1 that need no shrinking.
  double min_distance = 0.03, max_shrinkage = 1e-3;
  /// The Hessians for one start, of which a regular fit needs under 20, and for naming a failure.
  int hessians_per_start = 80, hessians_per_diagnosis = 200;
  /// After a failure, a standard deviation that has grown by this factor is diverging.
  double divergence_ratio = 30;
  /// An entry of L is 0 if it is under this many standard errors. H changes by under 1e-6.
  double zero_tolerance = 1e-3;
  /// The slope, in standard errors, that lets a standard deviation leave a minimum of H at 0.
  double escape_slope = 1e-3;
  /// A start is at least this fraction of the default start from a standard deviation of 0.
  double min_start_fraction = 0.2;
  /// After a failure, the default standard deviations are multiplied by these.
  std::array<double, 3> restart_factors = {1, 0.2, 4};
  /// On the boundary, the covariance has this relative variance across it, to be invertible.
  double boundary_variance = 1e-6;
  /// The step of the differences that give the delta method's Jacobian, in standard errors.
  double difference_step = 1e-4;
  /// A pooled effect of this size has no influence, but shows whether a symmetry moves it.
  double probe_effect = 1e-100;
};
constexpr MarginalOptions kMarginalOptions;

/// Newton's method, after the same on a subsample of the groups if there are many.
Optimum maximize_in_stages(const Contrast& contrast, const FeasibleSet& feasible_set,
                           Vector start) {
  if (const auto subsample = contrast.create_subsample()) {
    Optimum pilot = maximize_in_stages(*subsample, feasible_set, start);
    if (pilot.is_converged()) start = std::move(pilot.theta);
  }
  return maximize_newton(BudgetedContrast(contrast, kMarginalOptions.hessians_per_start),
                         feasible_set, start);
}

}  // namespace

MarginalContrast::MarginalContrast(const Groups& groups, const QuadratureRules& rules,
                                   Vector counts, PooledModel pooled, Vector fixed_entries,
                                   Vector start)
    : p_(groups.common_count),
      q_(groups.effect_count),
      factor_contrast_(groups, rules, std::move(counts)),
      pooled_(std::move(pooled)),
      fixed_entries_(std::move(fixed_entries)),
      start_(std::move(start)) {
  for (int i = 0; i < fixed_entries_.size(); ++i)
    if (std::isnan(fixed_entries_[i])) free_entries_.push_back(i);
}

Vector MarginalContrast::get_entries(const Vector& theta) const {
  Vector entries = fixed_entries_;
  for (std::size_t k = 0; k < free_entries_.size(); ++k) entries[free_entries_[k]] = theta[p_ + k];
  return entries;
}

Vector MarginalContrast::convert_to_factor(const Vector& theta) const {
  Vector parameters = theta;
  parameters.conservativeResize(factor_contrast_.size());
  parameters.tail(fixed_entries_.size()) = CovarianceFactor(get_entries(theta), q_).get_factor();
  return parameters;
}

/// For a covariance with no fixed entry.
Vector MarginalContrast::convert_from_factor(const Vector& parameters) const {
  Vector theta = parameters;
  theta.tail(size() - p_) = compute_covariance_entries(parameters.tail(size() - p_), q_);
  return theta;
}

Vector MarginalContrast::convert_to_pooled(const Vector& theta) const {
  Vector pooled(p_ + q_);
  for (Index i = 0; i < p_ + q_; ++i)
    pooled[pooled_.indices[i]] = i < p_ ? theta[i] : (1 + i - p_) * kMarginalOptions.probe_effect;
  return pooled;
}

bool MarginalContrast::is_nearly_singular(const Vector& theta) const {
  return CovarianceFactor(get_entries(theta), q_).get_min_pivot() < kMarginalOptions.max_shrinkage;
}

/// The nearby point at which the derivatives are taken.
Vector MarginalContrast::move_inside(Vector theta) const {
  if (!is_nearly_singular(theta)) return theta;
  const Vector entries = get_entries(theta), parameters = convert_to_factor(theta);
  Vector gradient;
  Matrix hessian;
  factor_contrast_.compute_hessian(parameters, gradient, hessian);
  double shrinkage = 0;
  for (int a = 1; a < q_; ++a) {
    const Index j = p_ + get_triangle_index(a, a);
    const double min_square = std::pow(kMarginalOptions.min_distance, 2) / std::abs(hessian(j, j));
    if (parameters[j] * parameters[j] < min_square || !entries[a])
      shrinkage = std::max(shrinkage, min_square / (entries[a] * entries[a]));
  }
  shrinkage = std::min(shrinkage, kMarginalOptions.max_shrinkage);
  for (std::size_t k = 0; k < free_entries_.size(); ++k)
    if (free_entries_[k] >= q_) theta[p_ + k] *= 1 - shrinkage;
  return theta;
}

/// The derivative of `convert_to_factor`.
Matrix MarginalContrast::compute_jacobian(const Vector& theta) const {
  const CovarianceFactor factor(get_entries(theta), q_);
  Matrix jacobian = Matrix::Identity(factor_contrast_.size(), size());
  for (std::size_t k = 0; k < free_entries_.size(); ++k)
    jacobian.col(p_ + k).tail(fixed_entries_.size()) = factor.differentiate(free_entries_[k]);
  return jacobian;
}

double MarginalContrast::estimate_evaluation_cost() const {
  return factor_contrast_.estimate_evaluation_cost();
}

double MarginalContrast::compute_value(const Vector& theta) const {
  return factor_contrast_.compute_value(convert_to_factor(theta));
}

double MarginalContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  if (is_nearly_singular(theta)) return Contrast::compute_gradient(theta, gradient);
  const double value = factor_contrast_.compute_gradient(convert_to_factor(theta), gradient);
  gradient = multiply_transposed(compute_jacobian(theta), gradient);
  return value;
}

double MarginalContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                         Matrix& hessian) const {
  const Vector inner = move_inside(theta);
  const Matrix jacobian = compute_jacobian(inner);
  Vector factor_gradient;
  const double value =
      factor_contrast_.compute_hessian(convert_to_factor(inner), factor_gradient, hessian);
  gradient = multiply_transposed(jacobian, factor_gradient);
  hessian = transform_congruent(hessian, jacobian);
  const CovarianceFactor factor(get_entries(inner), q_);
  const Vector slopes = factor_gradient.tail(fixed_entries_.size());
  for (Index i = p_; i < size(); ++i)
    for (Index j = p_; j < size(); ++j)
      hessian(i, j) +=
          slopes.dot(factor.differentiate(free_entries_[i - p_], free_entries_[j - p_]));

  // H is even in a standard deviation, so 0 is stationary even where it is a minimum.
  for (Index j = p_; j < size(); ++j) {
    const double slope = kMarginalOptions.escape_slope * std::sqrt(std::abs(hessian(j, j)));
    if (free_entries_[j - p_] < q_ && theta[j] == 0 && std::abs(gradient[j]) < slope)
      gradient[j] = std::copysign(slope, hessian(j, j));
  }
  if (inner == theta) return value;
  gradient += multiply_vector(hessian, theta - inner);
  return compute_value(theta);
}

Matrix MarginalContrast::compute_scores(const Vector& theta) const {
  const Vector inner = move_inside(theta);
  return multiply(factor_contrast_.compute_scores(convert_to_factor(inner)),
                  compute_jacobian(inner));
}

bool MarginalContrast::is_degenerate(const Vector& theta) const {
  return pooled_.contrast.is_degenerate(convert_to_pooled(theta));
}

Vector MarginalContrast::canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const {
  const Vector pooled = convert_to_pooled(theta);
  const Vector canonical = pooled_.contrast.canonicalize(pooled, pooled_.feasible_set);
  Vector result = theta;
  for (Index i = 0; i < p_ + q_; ++i) {
    const Index j = pooled_.indices[i];
    if (i < p_) result[i] = canonical[j];
    if (i >= p_ && canonical[j] != pooled[j]) return theta;
  }
  return feasible_set.contains(result) ? result : theta;
}

bool MarginalContrast::is_covariance_unrestricted(const FeasibleSet& feasible_set) const {
  bool is_unrestricted = size() == factor_contrast_.size();
  for (Index j = p_; j < size(); ++j) {
    const bool is_sd = j < p_ + q_;
    is_unrestricted &= feasible_set.lower[j] == (is_sd ? 0 : -1) &&
                       feasible_set.upper[j] == (is_sd ? kInfinity : 1);
  }
  return is_unrestricted;
}

/// A Hessian whose inverse is the delta method's covariance from the factor. The true one omits the
/// curvature of the boundary of the correlation matrices.
Matrix MarginalContrast::compute_boundary_hessian(const FeasibleSet& factor_set,
                                                  const Optimum& maximum) const {
  const Matrix covariance = compute_covariance(factor_contrast_, factor_set, maximum.theta,
                                               maximum.hessian, false, maximum.is_limit)
                                .inverse_hessian;
  const Vector theta = convert_from_factor(maximum.theta);
  Matrix transposed_jacobian = Matrix::Identity(size(), size());
  for (Index i = p_; i < size(); ++i) {
    const double step = kMarginalOptions.difference_step / std::sqrt(-maximum.hessian(i, i));
    Vector forward = maximum.theta, backward = maximum.theta;
    forward[i] += step, backward[i] -= step;
    forward = convert_from_factor(forward), backward = convert_from_factor(backward);
    for (Index j = p_; j < size(); ++j) {
      const bool is_at_bound = std::abs(theta[j]) == (j < p_ + q_ ? 0 : 1);
      transposed_jacobian(i, j) = is_at_bound ? 0 : (forward[j] - backward[j]) / (2 * step);
    }
  }
  Matrix V = transform_congruent(covariance, transposed_jacobian);
  for (Index j = 0; j < size(); ++j)
    V(j, j) = V(j, j) > 0 ? V(j, j) * (1 + (j >= p_) * kMarginalOptions.boundary_variance) : 1;
  return -Cholesky(V).compute_inverse();
}

Optimum MarginalContrast::maximize_over_factor(const FeasibleSet& feasible_set,
                                               const Vector& start) const {
  FeasibleSet factor_set = feasible_set;
  for (Index j = p_; j < size(); ++j)
    factor_set.lower[j] = -kInfinity, factor_set.upper[j] = kInfinity;
  Optimum optimum =
      maximize_in_stages(factor_contrast_, factor_set, convert_to_factor(move_inside(start)));
  if (!optimum.is_converged()) {
    if (optimum.theta.size()) optimum.theta = convert_from_factor(optimum.theta);
    return optimum;
  }
  bool is_singular = false;
  for (int a = 0; a < q_; ++a) {
    for (int b = 0; b <= a; ++b) {
      const Index j = p_ + get_triangle_index(a, b);
      const double distance = std::abs(optimum.theta[j]) * std::sqrt(-optimum.hessian(j, j));
      // An entry below a diagonal entry that is not 0 is an ordinary small correlation.
      const bool can_be_zero = a == b || optimum.theta[p_ + get_triangle_index(b, b)] == 0;
      if (can_be_zero && distance < kMarginalOptions.zero_tolerance)
        optimum.theta[j] = 0, is_singular = true;
    }
  }
  if (is_singular) optimum.hessian = compute_boundary_hessian(factor_set, optimum);
  const Vector theta = convert_from_factor(optimum.theta);
  optimum.theta = canonicalize(theta, feasible_set);
  if (Vector gradient; !is_singular || optimum.theta != theta)
    optimum.value = compute_hessian(optimum.theta, gradient, optimum.hessian);
  return optimum;
}

Optimum MarginalContrast::maximize_from(const FeasibleSet& feasible_set,
                                        const Vector& start) const {
  Optimum optimum;
  if (is_covariance_unrestricted(feasible_set)) {
    optimum = maximize_over_factor(feasible_set, start);
  } else {
    optimum = maximize_in_stages(*this, feasible_set, start);
    if (optimum.is_converged()) optimum = canonicalize_maximum(*this, feasible_set, optimum);
  }
  if (optimum.is_converged() && is_degenerate(optimum.theta)) optimum.status = Status::degenerate;
  return optimum;
}

std::optional<Optimum> MarginalContrast::maximize_directly(const FeasibleSet& feasible_set,
                                                           const Vector& start) const {
  Flags is_sd = Flags::Zero(size());
  for (Index j = p_; j < size(); ++j) is_sd[j] = free_entries_[j - p_] < q_;
  Optimum best;
  for (int attempt = start.size() ? -1 : 0; attempt < std::ssize(kMarginalOptions.restart_factors);
       ++attempt) {
    Vector theta = start_;
    for (Index j = 0; j < size(); ++j) {
      if (attempt < 0 && !std::isnan(start[j])) theta[j] = start[j];
      if (attempt >= 0 && is_sd[j]) theta[j] *= kMarginalOptions.restart_factors[attempt];
      if (is_sd[j] && theta[j] == 0) theta[j] = kMarginalOptions.min_start_fraction * start_[j];
    }
    if (attempt == 0 && start.size() && start == start_) continue;
    Optimum optimum = maximize_from(feasible_set, feasible_set.clamp(theta));
    if (optimum.is_converged()) return optimum;
    if (!(optimum.value <= best.value) || !best.theta.size()) best = std::move(optimum);

    Flags is_diverging = is_sd;
    for (Index j = p_; j < size(); ++j)
      is_diverging[j] &= best.theta[j] > kMarginalOptions.divergence_ratio * start_[j];
    if (is_diverging.any()) {
      best.status = Status::at_infinity, best.failed_parameter_mask = is_diverging;
      return best;
    }
  }
  return verify_failure(BudgetedContrast(*this, kMarginalOptions.hessians_per_diagnosis),
                        feasible_set, std::move(best));
}

}  // namespace rootn::mixed
