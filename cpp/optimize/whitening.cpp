#include "optimize/whitening.hpp"

#include "base/linear_algebra.hpp"

namespace rootn {
namespace {

/// Eigenvalues are those of the Hessian scaled to a unit diagonal.
struct WhiteningOptions {
  /// The rounding error of a computed eigenvalue.
  double eigenvalue_error = 3e-14;
  /// A smaller eigenvalue has fewer than 4 to 6 correct digits.
  double max_weak_eigenvalue = 1e-10;
  /// A smaller one is 0: it means that covariates are collinear to 11 digits.
  double min_eigenvalue = 1e-22;
  /// The step of a difference in standard errors. It is long because the gradients are noisy.
  double difference_step = 0.02;
  /// A measured curvature may be noise, so one rescaling trusts it only down to this value.
  double min_measured_curvature = 1e-4;
  /// Enough to reach `min_eigenvalue`.
  int max_rescalings = 5;
};
constexpr WhiteningOptions kWhiteningOptions;

/// M with 0 for each value that is not finite, as a derivative at an active bound may be.
Matrix replace_nonfinite(Matrix M) {
  for (double& value : M.reshaped()) value = std::isfinite(value) ? value : 0;
  return M;
}

}  // namespace

WhitenedContrast::WhitenedContrast(const Contrast& base, const FeasibleSet& feasible_set,
                                   const Vector& theta)
    : base_(base),
      base_feasible_set_(feasible_set),
      feasible_set_(feasible_set),
      origin_(Vector::Zero(theta.size())),
      center_(theta),
      basis_(Matrix::Identity(theta.size(), theta.size())) {}

std::unique_ptr<WhitenedContrast> WhitenedContrast::create(const Contrast& base,
                                                           const FeasibleSet& feasible_set,
                                                           const Vector& theta,
                                                           const Matrix& hessian) {
  if (!base.has_exact_derivatives()) return nullptr;
  const Flags is_at_bound = feasible_set.find_bounds_reached(theta);
  std::vector<Index> indices;
  for (Index j = 0; j < theta.size(); ++j) {
    const bool is_constrained = feasible_set.b.size() && feasible_set.A.col(j).any();
    if (!feasible_set.is_scale[j] && !is_at_bound[j] && !is_constrained && hessian(j, j) < 0)
      indices.push_back(j);
  }
  const Index count = indices.size();
  if (count < 2) return nullptr;
  Matrix information(count, count);
  Vector unit(count);
  for (Index k = 0; k < count; ++k) {
    for (Index i = 0; i < count; ++i) information(i, k) = -hessian(indices[i], indices[k]);
    unit[k] = 1 / std::sqrt(information(k, k));
  }
  const EigenDecomposition spectrum = decompose_symmetric(scale_symmetric(information, unit));
  if (!(std::abs(spectrum.values[0]) < kWhiteningOptions.max_weak_eigenvalue)) return nullptr;

  auto result = std::make_unique<WhitenedContrast>(base, feasible_set, theta);
  for (Index k = 0; k < count; ++k) {
    const Index j = indices[k];
    std::swap(result->origin_[j], result->center_[j]);
    result->feasible_set_.lower[j] = -kInfinity, result->feasible_set_.upper[j] = kInfinity;
    for (Index i = 0; i < count; ++i)
      result->basis_(indices[i], j) = unit[i] * spectrum.vectors(i, k);
  }
  for (Index k = 0; k < count && spectrum.values[k] < kWhiteningOptions.max_weak_eigenvalue; ++k)
    if (!result->normalize_weak_direction(indices[k], spectrum.values[k])) return nullptr;
  return result;
}

bool WhitenedContrast::normalize_weak_direction(Index k, double eigenvalue) {
  weak_indices_.push_back(k);
  double estimate = 1, curvature = std::max(eigenvalue, kWhiteningOptions.eigenvalue_error);
  for (int count = 0; count < kWhiteningOptions.max_rescalings; ++count) {
    estimate *= curvature;
    if (!(estimate > kWhiteningOptions.min_eigenvalue)) return false;
    basis_.col(k) /= std::sqrt(curvature);
    curvature = -differentiate_gradient(center_, k)[k];
    if (std::abs(curvature - 1) < 0.5)
      return std::abs(estimate * curvature - eigenvalue) < kWhiteningOptions.eigenvalue_error;
    curvature = std::max(curvature, kWhiteningOptions.min_measured_curvature);
  }
  return false;
}

Vector WhitenedContrast::convert_to_parameters(const Vector& phi) const {
  return origin_ + multiply_vector(basis_, phi);
}

double WhitenedContrast::compute_value(const Vector& phi) const {
  return compute_feasible_value(base_, base_feasible_set_, convert_to_parameters(phi));
}

Vector WhitenedContrast::differentiate_gradient(const Vector& phi, Index k) const {
  const Vector theta = convert_to_parameters(phi);
  const Vector step = kWhiteningOptions.difference_step * basis_.col(k);
  Vector forward, backward;
  if (!std::isfinite(base_.compute_gradient(theta + step, forward) +
                     base_.compute_gradient(theta - step, backward)))
    return Vector::Constant(size(), kNaN);
  return multiply_transposed(basis_, replace_nonfinite(forward - backward)) /
         (2 * kWhiteningOptions.difference_step);
}

double WhitenedContrast::compute_hessian(const Vector& phi, Vector& gradient,
                                         Matrix& hessian) const {
  const Vector theta = convert_to_parameters(phi);
  const double value = base_.compute_hessian(theta, gradient, hessian);
  if (!std::isfinite(value) || !base_feasible_set_.contains(theta)) return kNaN;
  gradient = multiply_transposed(basis_, replace_nonfinite(gradient));
  hessian = transform_congruent(replace_nonfinite(hessian), basis_);
  for (const Index k : weak_indices_) {
    const Vector column = differentiate_gradient(phi, k);
    hessian.col(k) = column, hessian.row(k) = column.transpose();
  }
  return value;
}

Matrix WhitenedContrast::compute_scores(const Vector& phi) const {
  return multiply(replace_nonfinite(base_.compute_scores(convert_to_parameters(phi))), basis_);
}

bool WhitenedContrast::is_degenerate(const Vector& phi) const {
  return base_.is_degenerate(convert_to_parameters(phi));
}

}  // namespace rootn
