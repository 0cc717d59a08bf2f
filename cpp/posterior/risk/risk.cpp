#include "posterior/risk/risk.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "numerics/root.hpp"
#include "optimize/bfgs.hpp"

namespace rootn::posterior {
namespace {

constexpr int kMaxSteps = 60;

double length(const Matrix& v) { return v.cwiseAbs().maxCoeff(); }

}  // namespace

Matrix Risk::gradients(const ScaledLoss& loss, const Vector& z, const Matrix& points) const {
  const double typical =
      std::min(length(loss.inverse * unit_.asDiagonal()), loss.loss->half_height_radius);
  Matrix loss_gradients =
      evaluate_rows(*loss.loss->gradient, loss.errors(z, points), softening_ * typical);
  copy_without_nan(loss_gradients.data(), loss_gradients.size(),
                   loss_gradients.data());  // NaN exactly on a cusp
  return transform_rows(loss_gradients, unit_.asDiagonal() * loss.inverse.transpose());
}

Integral Risk::volume(const ScaledLoss& loss, const Vector& z) const {
  const Index d = z.size();
  if (!loss.loss->gradient) return {Vector::Zero(d), Matrix(d, 0), Vector::Zero(d)};
  return rule_.expect([&](const Matrix& points) { return gradients(loss, z, points); }, z);
}

Vector Risk::surrogate_error(const Vector& z) const {
  if (!density_.surrogate) return Vector::Zero(z.size());
  Vector error = surface_integral_.surrogate_error(loss_, z).cwiseProduct(unit_);
  if (loss_.loss->gradient)
    error += density_.surrogate->error_in(
        [&](const Matrix& points) { return gradients(loss_, z, points); });
  return error;
}

Integral Risk::surface(const ScaledLoss& loss, const Vector& z) const {
  const Integral unscaled = surface_integral_.gradient(loss, z);
  return {unscaled.value.cwiseProduct(unit_), unit_.asDiagonal() * unscaled.noise,
          unscaled.size.cwiseProduct(unit_)};
}

Matrix Risk::inverse_curvature(const Vector& z, double step) const {
  const Index d = z.size();
  const Vector half_height_radius =
      (loss_.loss->half_height_radius * loss_.lengths()).cwiseMin(unit_);
  Matrix H(d, d), along_axes(d, d);
  Vector size = Vector::Zero(d);
  // The surface's nodes crowd on the posterior's ridges, so they move along its own axes.
  const double fraction =
      0.5 * step * std::min(1.0, half_height_radius.cwiseQuotient(shape_.sd()).minCoeff());
  for (Index j = 0; j < d; ++j) {
    const Vector h = step * half_height_radius[j] * Vector::Unit(d, j),
                 k = fraction * shape_.L.col(j);
    const Gradient above{volume(loss_, z + h), surface(loss_, z + k)};
    const Gradient below{volume(loss_, z - h), surface(loss_, z - k)};
    H.col(j) = (above.volume.value - below.volume.value) * (unit_[j] / (2 * h[j]));
    along_axes.col(j) = (above.surface.value - below.surface.value) / (2 * fraction);
    size = size.cwiseMax(above.size());
  }
  const Matrix steps = Matrix(unit_.asDiagonal()).rowwise() + shape_.centre.transpose();
  H += transform_rows(along_axes, shape_.whiten(steps));
  H = ((H + H.transpose()) / 2).eval();
  H.diagonal().array() += 1e-9 * size.array() + 1e-200;  // where the risk is flat
  return positive_inverse(H);
}

Matrix Risk::scale_effect(const Vector& z) const {
  constexpr double kStep = 0.02;
  const Vector current = compute_gradient(z).value();
  Matrix effect(z.size(), z.size());
  for (Index j = 0; j < z.size(); ++j) {
    const ScaledLoss wider = loss_.stretched(j, 1 + kStep);
    effect.col(j) = (volume(wider, z).value + surface(wider, z).value - current) / kStep;
  }
  return effect;
}

Risk::Minimum Risk::descend(Vector z, const Matrix& inverse_curvature, double precision) const {
  // A long step could carry a loss that is not convex into another basin.
  const Vector basin_width =
      (loss_.loss->half_height_radius * loss_.lengths()).cwiseMax(shape_.sd());
  const double longest =
      loss_.loss->convex ? 1e3 : 0.4 * std::min(1.0, basin_width.cwiseQuotient(unit_).minCoeff());
  const auto moved = [&](const Vector& step) { return Vector(z + step.cwiseProduct(unit_)); };
  Matrix inverse = inverse_curvature;
  Gradient current = compute_gradient(z);
  Vector step;
  for (int count = 0; count < kMaxSteps && density_.get_spent_fraction() < 1; ++count) {
    check_interrupt();
    const Vector g = current.value();
    const Vector noise =
        current.volume.errors(inverse_curvature) + current.surface.errors(inverse_curvature);
    const double negligible = std::max(precision, 0.7 * length(noise));
    const Vector newton = -multiply(inverse_curvature, g);
    step = -multiply(inverse, g);
    if (!step.allFinite()) break;
    if (std::max(length(step), length(newton)) <= negligible)
      return {density_.feasible_set.clamp(moved(step)), current, 0.3 * step.cwiseAbs()};

    // Brackets the root of the slope along the step, until the slope has halved.
    step *= std::min(1.0, std::min(1.0, longest) / length(step));
    const double initial = g.dot(step), farthest = longest / length(step);
    double low = 0, high = kInfinity, at_low = initial, at_high = kInfinity;
    Gradient next = current;
    const auto evaluate = [&, trial = 0](double t) mutable -> RootEvaluation {
      const bool inside = density_.feasible_set.contains(moved(t * step));
      if (inside) next = compute_gradient(moved(t * step));
      const double along = inside ? next.value().dot(step) : kInfinity;
      const bool is_final = std::abs(along) <= -0.5 * initial || (along < 0 && t >= farthest);
      (along < 0 ? low : high) = t, (along < 0 ? at_low : at_high) = along;
      const double secant =
          trial++ < 2 && std::isfinite(at_high) ? at_low / (at_low - at_high) : 0.5;
      return {!(along < 0),
              high < kInfinity ? low + (high - low) * std::clamp(secant, 0.1, 0.9)
                               : std::min(3 * t, farthest),
              is_final};
    };
    const Root root =
        find_root(evaluate, 0, kInfinity, 1, {.tolerance = negligible / 4 / length(step)});
    // A bracket that collapses shows that the gradient jumps there, or is lost in noise.
    const bool stuck = !root.is_final && high < kInfinity;
    const double t = stuck ? low : root.x;
    z = moved(t * step);
    if (stuck && (z.size() == 1 || (count > 2 && t * length(step) < negligible / 4)))
      return {z, next, Vector::Constant(z.size(), negligible)};
    if (std::max(t, stuck ? high : 0) * length(step) > 2 * negligible || stuck)
      update_inverse_hessian(inverse, (stuck ? high : t) * step, next.value() - g);
    current = stuck ? compute_gradient(z) : next;
  }
  return {z, current, multiply(inverse_curvature, current.value()).cwiseAbs()};
}

}  // namespace rootn::posterior
