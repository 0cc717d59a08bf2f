#include "posterior/sampling/transform.hpp"

#include <algorithm>
#include <numeric>

namespace rootn::posterior {
namespace {

constexpr double kNegligibleExponent = 37;  // exp(-37) is lost in rounding

/// The median, and the standard deviation of a normal distribution with the same quartiles.
std::pair<double, double> centre_and_spread(const Column& x, const Column& weights) {
  std::vector<std::pair<double, double>> sorted(x.size());
  for (Index i = 0; i < x.size(); ++i) sorted[i] = {x[i], weights[i]};
  std::ranges::sort(sorted);
  double quartiles[3] = {}, below = 0;
  for (const double total = weights.sum(); const auto& [value, weight] : sorted) {
    for (int k = 0; k < 3; ++k)
      if (4 * below <= (k + 1) * total) quartiles[k] = value;
    below += weight;
  }
  return {quartiles[1], (quartiles[2] - quartiles[0]) / 1.349};
}

Transforms candidates(double lower, double upper, double centre, double spread) {
  using enum UnconstrainingTransform::Base;
  Transforms transforms;
  const auto add = [&](UnconstrainingTransform::Base base, double width, double softness) {
    transforms.emplace_back(base, lower, upper, centre, width * spread, softness);
  };
  const bool near_bound = std::min(centre - lower, upper - centre) < 8 * spread;
  const bool near_zero = near_bound && (lower == 0 || upper == 0);
  for (const double softness : {0.25, 1.0, 4.0}) {
    if (softness > 0.25 && !near_bound) break;
    add(plain, 1, softness);
    if (lower >= 0) add(log, 1, softness);
    if (!near_zero) add(asinh, 1, softness);  // it would lose the precision that numbers have there
  }
  if (near_bound)
    for (const double width : {0.3, 0.8, 2.0})
      add(gamma, width, 0.25 / width), add(half_normal, width, 0.25 / width);
  return transforms;
}

}  // namespace

UnconstrainingTransform::UnconstrainingTransform(Base base, double lower, double upper,
                                                 double centre, double spread, double softness)
    : base_(base), side_(centre - lower <= upper - centre ? 1 : -1), spread_(spread) {
  origin_ = !starts_at_bound() ? centre : side_ > 0 ? lower : upper;
  low_ = base_of(lower), high_ = base_of(upper);
  softness_ = softness * std::abs(base_of(centre + (starts_at_bound() ? side_ : 1) * spread) -
                                  base_of(centre));
}

double UnconstrainingTransform::base_of(double theta) const {
  if (base_ == Base::plain || std::isinf(theta)) return theta;
  if (base_ == Base::log) return std::log(theta);
  if (base_ == Base::asinh) return std::asinh((theta - origin_) / spread_);
  const double u =
      1 / std::sqrt(std::log1p(std::pow(std::abs(theta - origin_) / spread_, -power())));
  return side_ * (u - 1 / u);
}

Column UnconstrainingTransform::to_base(const Column& theta, Column& log_jacobian) const {
  if (base_ == Base::plain) return theta;
  if (base_ == Base::log) {
    const Column y = compute_log(theta);
    log_jacobian += y;
    return y;
  }
  const Column t = (theta - origin_) / spread_;
  if (base_ == Base::asinh) {
    const Column root = (1 + t.square()).sqrt();
    log_jacobian += compute_log(spread_ * root);
    return t.sign() * compute_log(t.abs() + root);
  }
  const Column g = (side_ * t).max(1e-150).min(1e100), raised = power() > 1 ? g.square() : g;
  const Column v = compute_log1p(1 / raised).sqrt(), u = 1 / v;
  log_jacobian += compute_log(2 * spread_ / power() * g * ((1 + raised) * v / (1 + u.square())));
  return side_ * (u - v);
}

Column UnconstrainingTransform::from_base(const Column& y, Column& log_jacobian) const {
  if (base_ == Base::plain) return y;
  if (starts_at_bound()) {
    const Column x = (side_ * y).max(-1e50).min(1e50);
    const Column larger = (x.abs() + (4 + x.square()).sqrt()) / 2;
    const Column u = (x > 0).select(larger, 1 / larger), L = 1 / u.square();
    const Column raised = compute_exp(-L) / -compute_expm1(-L.min(kNegligibleExponent));
    const Column g = power() > 1 ? raised.sqrt() : raised;
    log_jacobian +=
        compute_log(2 * spread_ / power() * g * ((1 + raised) / (u * (1 + u.square()))));
    return origin_ + side_ * spread_ * g;
  }
  const Column within = y.max(-230).min(230),
               growth = compute_exp(within);  // 1e100: squares stay finite
  if (base_ == Base::log) {
    log_jacobian += within;
    return growth;
  }
  log_jacobian += compute_log(spread_ / 2 * (growth + 1 / growth));
  return origin_ + spread_ / 2 * (growth - 1 / growth);
}

Column UnconstrainingTransform::to_unconstrained(const Column& theta, Column& log_jacobian) const {
  const Column y = to_base(theta, log_jacobian);
  Column x = y, derivative;
  for (const auto& [bound, sign] : {std::pair(low_, 1.0), std::pair(high_, -1.0)}) {
    if (std::isinf(bound)) continue;
    const Column gap = (sign / softness_ * (y - bound)).max(1e-300);
    if (!gap.size() || gap.minCoeff() > kNegligibleExponent) continue;
    const Column rest = (gap < 1e-5).select(gap * (1 - gap / 2), 1 - compute_exp(-gap));
    x += sign * softness_ * compute_log(rest);
    derivative = derivative.size() ? Column(derivative + 1 / rest - 1) : Column(1 / rest);
  }
  if (derivative.size()) log_jacobian -= compute_log(derivative);
  return x;
}

Column UnconstrainingTransform::to_parameter(const Column& x, Column& log_jacobian) const {
  Column y = x.max(low_).min(high_);
  for (const auto& [bound, sign] : {std::pair(low_, 1.0), std::pair(high_, -1.0)}) {
    if (std::isinf(bound)) continue;
    const Column gap = sign / softness_ * (x - bound);
    if (!gap.size() || gap.minCoeff() > kNegligibleExponent) continue;
    const Column rounding = compute_log1p(compute_exp(-gap.abs()));
    y += sign * softness_ * rounding;
    log_jacobian += gap.min(0) - rounding;
  }
  log_jacobian += std::log(-std::expm1((low_ - high_) / softness_));
  return from_base(y, log_jacobian);
}

double UnconstrainingTransform::to_unconstrained(double theta) const {
  Column unused = Column::Zero(1);
  return to_unconstrained(Column::Constant(1, theta), unused)[0];
}

Matrix to_unconstrained(const Transforms& transforms, const Matrix& points, Column& log_jacobian) {
  Matrix x(points.rows(), points.cols());
  log_jacobian.setZero(points.rows());
  for (Index j = 0; j < x.cols(); ++j)
    x.col(j) = transforms[j].to_unconstrained(points.col(j), log_jacobian);
  return x;
}

Matrix to_parameters(const Transforms& transforms, const Matrix& x, Column& log_jacobian) {
  Matrix points(x.rows(), x.cols());
  log_jacobian.setZero(x.rows());
  for (Index j = 0; j < x.cols(); ++j)
    points.col(j) = transforms[j].to_parameter(x.col(j), log_jacobian);
  return points;
}

Transforms choose_transforms(Transforms transforms, const Vector& lower, const Vector& upper,
                             const Matrix& points, const Column& weights) {
  const Index d = points.cols();
  const Column w = weights / weights.sum();
  const double worth_changing = 1e-3 + 1 / effective_size(w);
  Column unused;
  Matrix x = to_unconstrained(transforms, points, unused);
  for (Index j = 0; j < d; ++j) {
    const Column theta = points.col(j);
    const auto [centre, spread] = centre_and_spread(theta, w);
    if (!(spread > 1e-13 * std::abs(centre))) continue;
    Matrix others = x;
    others.col(j) = x.col(d - 1);
    others.conservativeResize(Eigen::NoChange, d - 1);
    if (d > 1) others = Gaussian::of(others, w).whiten(others);

    // The mean log density of the normal regression of x_j on the other coordinates.
    const auto score = [&](const UnconstrainingTransform& transform) {
      Column log_jacobian = Column::Zero(w.size()),
             rest = transform.to_unconstrained(theta, log_jacobian);
      rest -= (w * rest).sum();
      for (Index k = 0; k < d - 1; ++k)
        rest -= (w * rest * others.col(k).array()).sum() * others.col(k).array();
      return -0.5 * std::log((w * rest.square()).sum()) - (w * log_jacobian).sum();
    };
    double best = score(transforms[j]) + worth_changing;
    for (const UnconstrainingTransform& transform : candidates(lower[j], upper[j], centre, spread))
      if (const double candidate_score = score(transform); candidate_score > best)
        best = candidate_score, transforms[j] = transform;
    x.col(j) = transforms[j].to_unconstrained(theta, unused);
  }
  return transforms;
}

}  // namespace rootn::posterior
