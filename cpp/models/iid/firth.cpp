#include "models/iid/firth.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/line_search.hpp"

namespace rootn {
namespace {

constexpr int kMaxBroydenSteps = 200;
constexpr double kTolerance = 1e-10, kStallTolerance = 1e-6;  // standard errors

/// Scales are replaced by their logarithms, in which the equation is far closer to linear.
class Equation {
 public:
  struct Point {
    Vector theta;
    Vector step;      // of Fisher scoring, (n I)^-1 (score - I b); 0 at the root
    Matrix metric;    // n I
    double distance;  // the step's length in standard errors; infinite if there is none
  };

  Equation(const Contrast& contrast, const FeasibleSet& feasible_set, const Expansion& expansion,
           double n)
      : contrast_(contrast), feasible_set_(feasible_set), expansion_(expansion), n_(n) {}

  Point at(const Vector& theta) const {
    Point point{theta, {}, {}, kInfinity};
    Vector score;
    if (!feasible_set_.contains(theta) || !std::isfinite(contrast_.compute_gradient(theta, score)))
      return point;
    const Expectations expectations = expansion_.at(theta);
    if (expectations.status != Regularity::regular) return point;
    const Vector unit = feasible_set_.is_scale.select(theta, Vector::Ones(theta.size()));
    point.step = (multiply_vector(expectations.inverse, score - expectations.adjustment) / n_)
                     .cwiseQuotient(unit);
    point.metric = n_ * scale_symmetric(expectations.information, unit);
    if (point.step.allFinite())
      point.distance = std::sqrt(compute_quadratic_form(point.metric, point.step));
    return point;
  }

  /// The largest change in the logarithm of a scale.
  double compute_max_log_step(const Vector& step) const {
    return feasible_set_.is_scale.select(step.cwiseAbs(), 0).maxCoeff();
  }

  Point take_step(const Point& from, const Vector& step) const {
    return at(
        feasible_set_.is_scale.select(from.theta.array() * step.array().exp(), from.theta + step));
  }

 private:
  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const Expansion& expansion_;
  double n_;
};

/// Broyden's method, with B standing for minus the inverse Jacobian of the scoring step.
Vector solve(const Equation& equation, const Vector& start) {
  const Index p = start.size();
  Equation::Point at = equation.at(start);
  Matrix B = Matrix::Identity(p, p);
  for (int iteration = 0; iteration < kMaxBroydenSteps && std::isfinite(at.distance); ++iteration) {
    check_interrupt();
    if (at.distance < kTolerance) return at.theta;
    Vector step = multiply_vector(B, at.step);
    if (!(step.dot(multiply_vector(at.metric, at.step)) > 0)) B.setIdentity(), step = at.step;
    step /= std::max(
        1.0, std::sqrt(compute_quadratic_form(at.metric, step)) / std::max(1.0, at.distance / 2));
    step /= std::max(1.0, equation.compute_max_log_step(step));
    // The distance is not a merit function, so a step may double it.
    Equation::Point next;
    const Vector full_step = step;
    search_line({.contraction = 0.5, .max_trials = 31}, [&](double length) {
      next = equation.take_step(at, step = length * full_step);
      return Trial{2 * at.distance - next.distance};
    });
    if (at.distance < kStallTolerance && !(next.distance < at.distance)) return at.theta;
    if (!std::isfinite(next.distance)) break;
    const Vector predicted = multiply_vector(B, at.step - next.step),
                 dual = multiply_vector(at.metric, step);
    if (const double overlap = dual.dot(predicted); overlap > 1e-3 * dual.dot(step))
      B += multiply(step - predicted, multiply(dual.transpose(), B)) / overlap;
    at = std::move(next);
  }
  return Vector::Constant(p, kNaN);
}

}  // namespace

Vector firth(const Contrast& contrast, const FeasibleSet& feasible_set, const Expansion& expansion,
             double n, Vector start) {
  const Equation equation(contrast, feasible_set, expansion, n);
  if (start.allFinite()) start = solve(equation, start);
  if (start.allFinite()) return start;
  // From a start inside the region: the guess, or else the point nearest to 0.
  const Vector guess = contrast.guess_parameters();
  start = solve(equation, guess.array().isFinite().select(
                              guess, feasible_set.clamp(Vector::Zero(guess.size()))));
  return start.allFinite()
             ? start
             : solve(equation, generate_initial_point(contrast, feasible_set, guess, 0));
}

}  // namespace rootn
