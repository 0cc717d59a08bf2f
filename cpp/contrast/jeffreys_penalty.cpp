#include "contrast/jeffreys_penalty.hpp"

#include <cmath>

#include "base/linear_algebra.hpp"

namespace rootn {
namespace {

// Of the differences of I, in standard errors. Its square balances truncation against rounding.
constexpr double kInformationStep = 5e-4;

/// log det I / 2.
double compute_jeffreys_penalty(const Cholesky& information) {
  if (!(information.get_min_pivot() > 0)) return -kInfinity;
  const Vector diagonal = information.get_factor().diagonal();
  double penalty = 0;
  for (const double entry : diagonal) penalty += std::log(entry);
  return penalty;
}

}  // namespace

double JeffreysPenaltyContrast::compute_value(const Vector& theta) const {
  Vector gradient;
  Matrix hessian;
  const double value = base_.compute_hessian(theta, gradient, hessian);
  return std::isfinite(value) ? value + compute_jeffreys_penalty(Cholesky(-hessian)) : value;
}

// In coordinates z with I = 1 at theta, the penalty has the gradient tr(I_k) / 2 and the Hessian
// (tr(I_kl) - tr(I_k I_l)) / 2. Fourth derivatives are symmetric, so tr(I_kl) is entry (k, l) of
// the sum of I_mm, and 2 p evaluations of I give both.
double JeffreysPenaltyContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                                Matrix& hessian) const {
  const Index p = size();
  const double value = base_.compute_hessian(theta, gradient, hessian);
  if (!std::isfinite(value)) return value;
  const Cholesky information(-hessian);
  const double penalty = compute_jeffreys_penalty(information);
  if (!std::isfinite(penalty)) return penalty;

  const Matrix L = information.get_factor(), U = multiply(information.compute_inverse(), L);
  Vector traces(p), unused;
  Matrix first_derivatives(p * p, p), second_derivative_sum = Matrix::Zero(p, p), forward, backward;
  for (Index k = 0; k < p; ++k) {
    base_.compute_hessian(theta + kInformationStep * U.col(k), unused, forward);
    base_.compute_hessian(theta - kInformationStep * U.col(k), unused, backward);
    const Matrix derivative = transform_congruent(backward - forward, U) / (2 * kInformationStep);
    traces[k] = derivative.trace();
    first_derivatives.col(k) = derivative.reshaped();
    second_derivative_sum += 2 * hessian - forward - backward;
  }
  const Matrix products = multiply(first_derivatives.transpose(), first_derivatives);
  gradient += multiply_vector(L, traces) / 2;
  hessian += (second_derivative_sum / (kInformationStep * kInformationStep) -
              transform_congruent(products, L.transpose())) /
             2;
  return value + penalty;
}

double JeffreysPenaltyContrast::estimate_distance_to_maximum(const Vector& theta) const {
  Vector gradient;
  Matrix hessian;
  if (!std::isfinite(compute_hessian(theta, gradient, hessian))) return kInfinity;
  const Cholesky information(-hessian);
  return information.get_min_pivot() > 0 ? std::sqrt(gradient.dot(information.solve(gradient)))
                                         : kInfinity;
}

}  // namespace rootn
