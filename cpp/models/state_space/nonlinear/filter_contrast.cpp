#include "models/state_space/nonlinear/filter_contrast.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/bfgs.hpp"

namespace rootn::filtering {
namespace {

/// Newton's method takes over about 0.15 standard errors from the maximum.
constexpr BfgsStopping kPilotStopping{.convergence_increase = 1e-2, .recent_increase_decay = 0.1};

}  // namespace

double PilotContrast::compute_value(const Vector& theta) const {
  return filter_->evaluate(theta).terms.sum();
}

double PilotContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                      Matrix& hessian) const {
  const Filter::Evaluation center = filter_->evaluate(theta);
  const double value = center.terms.sum();
  gradient.setConstant(size(), kNaN), hessian.setConstant(size(), size(), kNaN);
  if (!std::isfinite(value)) return value;
  if (center.replacement && keeps_replacement_) filter_ = center.replacement;

  const Filter& filter = center.replacement ? *center.replacement : *filter_;
  Matrix scores(center.terms.size(), size());
  parallel_for(size(), size() * filter.estimate_evaluation_cost(), [&](Index j) {
    const double step =
        kRelativeStep * std::max(std::abs(theta[j]), start_[j] ? std::abs(start_[j]) : 1);
    Vector point = theta;
    point[j] += step;
    const Vector terms = filter.compute_terms(point);
    gradient[j] = 0;
    for (Index t = 0; t < terms.size(); ++t)
      gradient[j] += scores(t, j) = (terms[t] - center.terms[t]) / step;
  });
  hessian = -multiply(scores.transpose(), scores);
  return value;
}

Optimum PilotContrast::approach_maximum(const FeasibleSet& feasible_set,
                                        double pruning_threshold) const {
  PilotContrast search = *this;
  search.keeps_replacement_ = true;
  Optimum result = maximize_bfgs(search, feasible_set, start_, pruning_threshold, kPilotStopping);
  Vector gradient;
  result.value = search.compute_hessian(result.theta, gradient, result.hessian);
  return result;
}

Vector FilterContrast::compute_terms(const Vector& theta) const {
  const Vector all_terms = filter_.evaluate(theta).terms;
  Vector terms(term_rows_.size());
  for (Index k = 0; k < terms.size(); ++k) terms[k] = all_terms[term_rows_[k]];
  return terms;
}

Vector FilterContrast::compute_values(const RowMatrix& thetas) const {
  const Index count = thetas.rows() - 1;
  if (count < 1) return Contrast::compute_values(thetas);
  const Vector center = thetas.row(count), slopes = stencil_.compute_slopes(center);
  for (Index j = 0; j < size(); ++j) {
    double radius = 0;
    for (Index k = 0; k < size(); ++k) radius += 2 * std::abs(stencil_.steps(j, k) / slopes[j]);
    for (Index k = 0; k < count; ++k)
      if (!(std::abs(thetas(k, j) - center[j]) <= radius)) return Contrast::compute_values(thetas);
  }
  const auto [terms, replacement] = filter_.evaluate(center);
  Vector values = Vector::Constant(count + 1, terms.sum());
  const Filter& filter = replacement ? *replacement : filter_;
  if (std::isfinite(values[count]))
    parallel_for(count, count * filter.estimate_evaluation_cost(),
                 [&](Index k) { values[k] = filter.compute_terms(thetas.row(k)).sum(); });
  return values;
}

Matrix FilterContrast::compute_term_differences(const RowMatrix& points) const {
  Matrix differences(term_rows_.size(), size());
  for (Index j = 0; j < size(); ++j) {
    const Vector column = compute_terms(points.row(2 * j)) - compute_terms(points.row(2 * j + 1));
    differences.col(j) = column;
  }
  return differences;
}

}  // namespace rootn::filtering
