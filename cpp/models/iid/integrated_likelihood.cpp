#include "models/iid/integrated_likelihood.hpp"

#include <boost/math/quadrature/gauss.hpp>

#include "numerics/root.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/newton.hpp"

namespace rootn {
namespace {

constexpr double kNegligibleDrop = 36;  // of H, beyond which nothing is left to integrate
constexpr double kMaxCoordinate = 60;   // in t

using Gauss = boost::math::quadrature::gauss<double, 30>;

/// log of the integral of exp(H) over the nuisance, whose own entry in theta is only a start.
class IntegratedContrast final : public Contrast {
 public:
  IntegratedContrast(const Contrast& base, const FeasibleSet& feasible_set,
                     const Nuisance& nuisance)
      : base_(base), feasible_set_(feasible_set), nuisance_(nuisance), j_(nuisance.index) {}

  Index size() const override { return base_.size(); }
  double estimate_evaluation_cost() const override {
    return 100 * base_.estimate_evaluation_cost();
  }

  double compute_value(const Vector& theta) const override {
    Vector gradient;
    Matrix curvature;
    return compute_hessian(theta, gradient, curvature);
  }

  /// With expectations under exp(H), the derivatives are E[H'] and E[H''] + Var[H'].
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    const Index p = size();
    gradient.setZero(p), hessian.setZero(p, p);
    const Optimum mode = maximize_nuisance(theta);
    if (!mode.is_converged()) return kNaN;
    const double width = 1 / std::sqrt(-mode.hessian(j_, j_));
    Vector g;
    Matrix h;
    double mass = 0;
    for (const double side : {-width, width}) {
      const double end = find_integration_limit(mode, side);
      for (int k = 0; k < 30; ++k) {
        const double t = end * (1 + (k % 2 ? 1 : -1) * Gauss::abscissa()[k / 2]) / 2;
        const double log_ratio =
            base_.compute_hessian(shift_nuisance(mode.theta, side, t), g, h) - mode.value;
        if (!std::isfinite(log_ratio)) continue;
        const double w = end / 2 * Gauss::weights()[k / 2] * std::cosh(t) * std::exp(log_ratio);
        mass += w, gradient += w * g;
        for (Index i = 0; i < p; ++i) hessian.col(i) += w * (h.col(i) + g[i] * g);
      }
      if (std::isnan(end)) return kNaN;
    }
    gradient /= mass;
    for (Index i = 0; i < p; ++i) hessian.col(i) = hessian.col(i) / mass - gradient[i] * gradient;
    gradient[j_] = 0, hessian.row(j_).setZero(), hessian.col(j_).setZero();
    return mode.value + std::log(mass * width / (nuisance_.scale ? std::abs(mode.theta[j_]) : 1));
  }

  /// The maximum of H in the nuisance alone.
  Optimum maximize_nuisance(Vector theta) const {
    FeasibleSet line = feasible_set_;
    for (Index i = 0; i < size(); ++i)
      if (i != j_) line.lower[i] = line.upper[i] = theta[i], line.is_scale[i] = false;
    const Optimum optimum = maximize_newton(base_, line, theta);
    if (optimum.is_converged()) return optimum;
    return maximize_newton(base_, line, generate_initial_point(base_, line, theta, 0));
  }

 private:
  /// The nuisance, or its logarithm, moves by sinh(t) steps: heavy tails then decay exponentially.
  Vector shift_nuisance(Vector theta, double step, double t) const {
    const double move = step * std::sinh(t);
    theta[j_] = nuisance_.scale ? theta[j_] * std::exp(move / theta[j_]) : theta[j_] + move;
    return theta;
  }

  /// The t at which the integrand ends or becomes negligible; NaN if it never does.
  double find_integration_limit(const Optimum& mode, double step) const {
    const auto log_ratio = [&](double t) {
      const Vector theta = shift_nuisance(mode.theta, step, t);
      const bool inside =
          feasible_set_.contains(theta) && std::abs(step * std::sinh(t)) <= nuisance_.half_period;
      return inside ? base_.compute_value(theta) - mode.value + t : kNaN;
    };
    double inner = 0, outer = 3;
    while (log_ratio(outer) > -kNegligibleDrop)
      if (inner = outer, (outer *= 1.25) > kMaxCoordinate) return kNaN;
    // Unless the integrand is negligible there, the edge must be found exactly.
    if (log_ratio(outer) > -3 * kNegligibleDrop) return outer;
    const auto evaluate = [&](double t) -> RootEvaluation {
      const double value = log_ratio(t);
      const bool is_negligible = !(value > -kNegligibleDrop);
      return {is_negligible, kNaN, is_negligible && value > -3 * kNegligibleDrop};
    };
    return find_root(evaluate, inner, outer, kNaN, {.tolerance = 1e-13}).upper;
  }

  const Contrast& base_;
  const FeasibleSet& feasible_set_;
  Nuisance nuisance_;
  Index j_;
};

}  // namespace

Vector integrated_mle(const Contrast& contrast, const FeasibleSet& feasible_set,
                      const Nuisance& nuisance, const Vector& start) {
  const Vector failure = Vector::Constant(start.size(), kNaN);
  if (!start.allFinite()) return failure;
  const IntegratedContrast integrated(contrast, feasible_set, nuisance);
  FeasibleSet others = feasible_set;
  const Index j = nuisance.index;
  others.lower[j] = others.upper[j] = start[j], others.is_scale[j] = false;
  const Optimum outer = maximize_newton(integrated, others, start);
  if (!outer.is_converged()) return failure;
  const Optimum inner = integrated.maximize_nuisance(outer.theta);
  return inner.is_converged() ? contrast.canonicalize(inner.theta, feasible_set) : failure;
}

}  // namespace rootn
