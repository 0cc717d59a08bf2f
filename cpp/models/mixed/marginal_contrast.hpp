// The log-likelihood of a model with normal random effects, in the parameters that users see.
//
// Those are beta, and then the free ones among the entries of `models/mixed/covariance.hpp`.
#pragma once

#include "models/mixed/factor_contrast.hpp"

namespace rootn::mixed {

/// The likelihood of all groups with common effects. It has the family's canonical form, and its
/// test for a degenerate maximum.
struct PooledModel {
  const Contrast& contrast;
  FeasibleSet feasible_set;
  std::vector<Index> indices;  // its index of each entry of (beta, u)
};

class MarginalContrast final : public Contrast {
 public:
  /// `fixed_entries` is NaN for each free entry of the covariance. `start` has all parameters.
  /// `groups`, `rules` and the pooled contrast must outlive this contrast.
  MarginalContrast(const Groups& groups, const QuadratureRules& rules, Vector counts,
                   PooledModel pooled, Vector fixed_entries, Vector start);

  Index size() const override { return p_ + free_entries_.size(); }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Vector guess_parameters() const override { return start_; }
  bool is_degenerate(const Vector& theta) const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

  /// Newton's method from `start`, and after a failure from other standard deviations. It always
  /// has a result, since the starts of the generic search would cost too many integrals.
  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const override;

  const FactorContrast& get_factor_contrast() const { return factor_contrast_; }

  /// The parameters of the factor contrast.
  Vector convert_to_factor(const Vector& theta) const;

 private:
  Vector get_entries(const Vector& theta) const;
  Vector convert_from_factor(const Vector& parameters) const;
  Vector convert_to_pooled(const Vector& theta) const;
  bool is_nearly_singular(const Vector& theta) const;
  Vector move_inside(Vector theta) const;
  Matrix compute_jacobian(const Vector& theta) const;
  bool is_covariance_unrestricted(const FeasibleSet& feasible_set) const;
  Optimum maximize_from(const FeasibleSet& feasible_set, const Vector& start) const;
  Optimum maximize_over_factor(const FeasibleSet& feasible_set, const Vector& start) const;
  Matrix compute_boundary_hessian(const FeasibleSet& factor_set, const Optimum& maximum) const;

  const Index p_;
  const int q_;
  FactorContrast factor_contrast_;
  PooledModel pooled_;
  Vector fixed_entries_, start_;
  std::vector<int> free_entries_;
};

}  // namespace rootn::mixed
