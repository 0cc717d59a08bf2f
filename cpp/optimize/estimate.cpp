#include "optimize/estimate.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "optimize/limits.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton_options.hpp"
#include "optimize/quadratic_model.hpp"
#include "optimize/whitening.hpp"

namespace rootn {
namespace {

Covariance compute_whitened_covariance(const WhitenedContrast& contrast, bool with_sandwich) {
  Vector gradient;
  Matrix hessian;
  contrast.compute_hessian(contrast.get_center(), gradient, hessian);
  Covariance result = compute_covariance(contrast, contrast.get_feasible_set(),
                                         contrast.get_center(), hessian, with_sandwich);
  for (Matrix* V : {&result.inverse_hessian, &result.sandwich})
    if (V->size())
      *V = Matrix(transform_congruent(*V, contrast.get_basis().transpose()))
               .selfadjointView<Eigen::Lower>();
  return result;
}

}  // namespace

Covariance compute_covariance(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& theta, const Matrix& hessian, bool with_sandwich,
                              bool may_be_limit) {
  ActiveSet active_set{feasible_set.find_bounds_reached(theta),
                       feasible_set.compute_slack(theta).array() <= 0};
  Covariance result{.inverse_hessian = {}, .sandwich = {}, .at_bound = active_set.bounds};
  double min_pivot = 1;
  const auto invert = [&](const Cholesky& J) -> Matrix {
    min_pivot = J.get_min_pivot();
    return J.compute_inverse() * (J.get_min_pivot() > 0 ? 1 : kNaN);
  };
  const auto zero_active_rows = [&](Matrix M) {  // Their derivatives need not be finite.
    for (Index j = 0; j < M.rows(); ++j)
      if (active_set.bounds[j]) M.row(j).setZero(), M.col(j).setZero();
    return M;
  };
  std::optional<Limits> limits;
  if (may_be_limit && feasible_set.has_limit.any())
    limits = classify_limits(contrast, feasible_set, theta, hessian);
  if (limits) active_set.bounds = active_set.bounds || limits->is_fixed;
  if (active_set.is_empty()) {
    result.inverse_hessian = invert(Cholesky(-hessian));
  } else {
    const Matrix Z = active_set.compute_null_space(feasible_set.A);
    result.at_bound = Z.rowwise().squaredNorm().array() == 0;
    const Matrix reduced_inverse =
        invert(Cholesky(transform_congruent(zero_active_rows(-hessian), Z)));
    result.inverse_hessian = transform_congruent(reduced_inverse, Z.transpose());
  }
  if (limits) result.at_bound = result.at_bound || limits->is_at_limit;
  if (const auto whitened = !limits && min_pivot < kNewtonOptions.min_trusted_pivot
                                ? WhitenedContrast::create(contrast, feasible_set, theta, hessian)
                                : nullptr)
    return compute_whitened_covariance(*whitened, with_sandwich);
  if (with_sandwich) {
    const Matrix V = transform_congruent(zero_active_rows(contrast.compute_score_variance(theta)),
                                         result.inverse_hessian);
    result.sandwich = (V + V.transpose()) / 2;
  }
  return result;
}

std::vector<Estimate> estimate_batch(const ContrastBatch& batch, const FeasibleSet& feasible_set,
                                     const RowMatrix& starts, bool with_sandwich) {
  constexpr double kEvaluationsPerFit = 100;  // typical, for the choice of the thread count
  std::vector<Estimate> results(batch.size());
  const Index size = batch.size(), group_size = batch.get_group_size();
  parallel_for_with_progress(
      (size + group_size - 1) / group_size, kEvaluationsPerFit * batch.estimate_evaluation_cost(),
      [&](Index task) {
        const Index first = task * group_size, end = std::min(size, first + group_size);
        if (!with_sandwich)
          batch.estimate_directly(first, {&results[first], size_t(end - first)}, feasible_set,
                                  starts);
        for (Index i = first; i < end; ++i) {
          if (results[i].optimum.is_converged()) continue;
          Vector start;
          if (starts.rows()) start = starts.row(starts.rows() > 1 ? i : 0);
          const auto contrast = batch.create_contrast(i);
          auto& [optimum, covariance] = results[i];
          optimum = maximize(*contrast, feasible_set, start);
          if (optimum.is_converged())
            covariance = compute_covariance(*contrast, feasible_set, optimum.theta, optimum.hessian,
                                            with_sandwich, optimum.is_limit);
        }
      });
  return results;
}

}  // namespace rootn
