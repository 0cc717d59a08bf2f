#include "intervals/modified_root.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"
#include "intervals/options.hpp"
#include "numerics/array_math.hpp"

namespace rootn {
namespace {

/// By Gaussian elimination with partial pivoting.
double compute_determinant(Matrix M) {
  double determinant = 1;
  for (Index k = 0; k < M.rows(); ++k) {
    Index pivot = k;
    for (Index i = k; i < M.rows(); ++i)
      if (std::abs(M(i, k)) > std::abs(M(pivot, k))) pivot = i;
    for (Index j = k; j < M.cols(); ++j) std::swap(M(k, j), M(pivot, j));
    determinant *= pivot == k ? M(k, k) : -M(k, k);
    for (Index j = k + 1; j < M.cols(); ++j) {
      const double factor = M(k, j) / M(k, k);
      for (Index i = k + 1; i < M.rows(); ++i) M(i, j) -= factor * M(i, k);
    }
  }
  return determinant;
}

/// |M| row' M^-1 column, which is defined for a singular M too.
double compute_bordered_determinant(Matrix M, const Vector& column, const Vector& row) {
  const Index size = M.rows();
  M.conservativeResize(size + 1, size + 1);
  for (Index j = 0; j < size; ++j) M(j, size) = column[j], M(size, j) = row[j];
  M(size, size) = 0;
  return -compute_determinant(std::move(M));
}

/// The integral of f over [a, b], given its values at both ends.
template <class Integrand>
Vector integrate_lobatto(const Integrand& f, double a, double b, const Vector& at_a,
                         const Vector& at_b, int bisections) {
  const double middle = (a + b) / 2, half = (b - a) / 2, offset = half * std::sqrt(3.0 / 7);
  const Vector ends = at_a + at_b;
  if ((at_a - at_b).norm() <= kModifiedRootOptions.trapezoid_tolerance * at_a.norm())
    return half * ends;
  const Vector at_middle = f(middle), inner = f(middle - offset) + f(middle + offset);
  Vector integral = half * (ends / 10 + 49.0 / 90 * inner + 32.0 / 45 * at_middle);
  const double error = (integral - half / 3 * (ends + 4 * at_middle)).norm();
  if (!(error > kModifiedRootOptions.simpson_tolerance * integral.norm()) || !bisections)
    return integral;
  return integrate_lobatto(f, a, middle, at_a, at_middle, bisections - 1) +
         integrate_lobatto(f, middle, b, at_middle, at_b, bisections - 1);
}

}  // namespace

ModifiedRoot::ModifiedRoot(const Contrast& contrast, const FeasibleSet& feasible_set,
                           const Maximum& maximum)
    : contrast_(contrast), feasible_set_(feasible_set), maximum_(maximum) {
  for (Index j = 0; j < maximum.theta.size(); ++j)
    if (!maximum.at_bound[j]) free_.push_back(j);
  const Index size = free_.size();
  const Matrix scores = contrast.compute_scores(maximum.theta);
  errors_.resize(size);
  scores_.resize(scores.rows(), size);
  for (Index a = 0; a < size; ++a) {
    errors_[a] = std::sqrt(maximum.inverse_hessian(free_[a], free_[a]));
    scores_.col(a) = scores.col(free_[a]) * errors_[a];
  }
  origin_ = {maximum.theta, compute_jacobian(maximum.theta), Vector::Zero(size)};
  Matrix correlation(size, size), variance(size, size);
  for (Index a = 0; a < size; ++a) {
    for (Index b = 0; b < size; ++b) {
      correlation(a, b) = maximum.inverse_hessian(free_[a], free_[b]) / (errors_[a] * errors_[b]);
      variance(a, b) = origin_.jacobian(a, free_[b]) * errors_[b];
    }
  }
  const double threshold = kModifiedRootOptions.min_score_variance;
  const double volume = compute_determinant(correlation), spread = compute_determinant(variance);
  if (size && Cholesky(correlation).get_min_pivot() > threshold && volume * spread > threshold)
    log_normalizer_ = -std::log(volume) / 2 - std::log(spread);
}

Matrix ModifiedRoot::compute_jacobian(const Vector& theta) const {
  const Matrix scores = contrast_.compute_scores(theta);
  Matrix jacobian = Matrix::Constant(scores_.cols(), theta.size(), kNaN);
  if (scores.rows() != scores_.rows()) return jacobian;
  for (Index j = 0; j < theta.size(); ++j)
    for (Index a = 0; a < scores_.cols(); ++a)
      jacobian(a, j) = compute_dot_product(&scores_(0, a), &scores(0, j), scores.rows());
  return jacobian;
}

/// phi(to) - phi(from), along the line that is straight in the logarithms of the scales.
Vector ModifiedRoot::integrate_segment(const Node& from, const Node& to) const {
  const Flags& is_scale = feasible_set_.is_scale;
  Vector step = to.theta - from.theta;
  for (Index j = 0; j < step.size(); ++j)
    if (is_scale[j]) step[j] = std::log(to.theta[j] / from.theta[j]);
  const auto compute_rate = [&](const Vector& theta, const Matrix& jacobian) {
    Vector rate = Vector::Zero(jacobian.rows());
    for (Index j = 0; j < step.size(); ++j)
      if (step[j]) rate += jacobian.col(j) * (step[j] * (is_scale[j] ? theta[j] : 1));
    return rate;
  };
  const auto integrand = [&](double t) {
    Vector theta = from.theta;
    for (Index j = 0; j < step.size(); ++j)
      theta[j] = is_scale[j] ? theta[j] * std::exp(t * step[j]) : theta[j] + t * step[j];
    return compute_rate(theta, compute_jacobian(theta));
  };
  return integrate_lobatto(integrand, 0, 1, compute_rate(from.theta, from.jacobian),
                           compute_rate(to.theta, to.jacobian),
                           kModifiedRootOptions.max_bisections);
}

double ModifiedRoot::compute_correction(const ParameterFunction& function, int side,
                                        const ProfilePoint& point, Node& last_node) const {
  if (!point.hessian.size() || point.root < kModifiedRootOptions.min_root) return kNaN;
  if ((feasible_set_.find_bounds_reached(point.theta) && !maximum_.at_bound).any()) return kNaN;
  Node node{point.theta, compute_jacobian(point.theta), {}};
  node.decrease = last_node.decrease - integrate_segment(last_node, node);
  if (!node.decrease.allFinite()) node.decrease = -integrate_segment(origin_, node);
  if (!node.decrease.allFinite()) return kNaN;

  const Index size = free_.size();
  Vector full_gradient, gradient(size);
  function.compute_linked(point.theta, &full_gradient);
  Matrix jacobian(size, size), information(size, size);
  for (Index b = 0; b < size; ++b) {
    gradient[b] = full_gradient[free_[b]] * errors_[b];
    jacobian.col(b) = node.jacobian.col(free_[b]) * errors_[b];
    for (Index a = 0; a < size; ++a)
      information(a, b) = -point.hessian(free_[a], free_[b]) * errors_[a] * errors_[b];
  }
  const double u = -side * compute_bordered_determinant(jacobian, node.decrease, gradient) /
                   std::sqrt(compute_bordered_determinant(information, gradient, gradient));
  last_node = std::move(node);
  return (std::log(u / point.root) + log_normalizer_) / point.root;
}

RootCorrection ModifiedRoot::create_correction(const ParameterFunction& function, int side) const {
  const auto compute = [this, &function, side, last_node = origin_, last_root = 0.0,
                        last_correction = 0.0](const ProfilePoint& point) mutable {
    // After a long step back, start again: the integral to a point near a barrier is inaccurate.
    if (point.root < 0.8 * last_root) last_node = origin_, last_correction = 0;
    last_root = point.root;
    const double limit = kModifiedRootOptions.max_correction;
    if (const double correction = compute_correction(function, side, point, last_node);
        !std::isnan(correction))
      last_correction = std::clamp(correction, -limit, limit);
    return last_correction;
  };
  return {compute};
}

}  // namespace rootn
