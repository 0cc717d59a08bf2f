#include "contrast/contrast.hpp"

#include <stdexcept>

#include "base/parallel.hpp"

namespace rootn {

Vector Contrast::compute_values(const RowMatrix& thetas) const {
  const Index count = thetas.rows();
  // Cheap evaluations share a task, which hides the cost of scheduling it.
  const Index group_size = estimate_evaluation_cost() < 2e5 ? 8 : 1;
  Vector result(count);
  parallel_for(
      (count + group_size - 1) / group_size, count * estimate_evaluation_cost(), [&](Index task) {
        Vector theta;
        for (Index k = task * group_size; k < std::min(count, (task + 1) * group_size); ++k)
          result[k] = compute_value(theta = thetas.row(k));
      });
  return result;
}

double Contrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  Matrix unused;
  return compute_hessian(theta, gradient, unused);
}

Matrix Contrast::compute_scores(const Vector&) const { throw std::logic_error("H has no terms"); }

Matrix Contrast::compute_score_variance(const Vector& theta) const {
  const Matrix terms = compute_scores(theta);
  return terms.transpose().lazyProduct(terms);
}

double compute_feasible_value(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& theta) {
  const double value = feasible_set.contains(theta) ? contrast.compute_value(theta) : kNaN;
  return std::isfinite(value) ? value : -kInfinity;
}

}  // namespace rootn
