// The marginal log-likelihood as a function of beta and a factor L of the effects' covariance.
//
// Its parameters are beta, and then the lower triangle of L by rows. L is unconstrained, so a
// singular covariance L L' is a regular point. With f(z) = h(beta, L z) - z'z / 2, a group's
// gradient is the posterior mean of f', and its Hessian the mean of f'' plus the variance of f'.
#pragma once

#include "models/mixed/integrator.hpp"

namespace rootn::mixed {

/// The position of L[a][b] in the lower triangle by rows.
inline int get_triangle_index(int a, int b) { return a * (a + 1) / 2 + b; }

class FactorContrast final : public Contrast {
 public:
  /// `counts` says how often each group occurs. `groups` and `rules` must outlive this contrast.
  FactorContrast(const Groups& groups, const QuadratureRules& rules, Vector counts);

  Index size() const override;
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  std::unique_ptr<Contrast> create_subsample() const override;

  /// The log-likelihood of each group.
  Vector compute_terms(const Vector& theta) const;

  /// For each group: the effects at the node with the highest weight, their posterior mean, and
  /// their posterior covariance matrix.
  RowMatrix summarize_posteriors(const Vector& theta) const;

  /// One row for each node of a group's posterior rule: the effects, and the weight.
  RowMatrix compute_posterior_rule(const Vector& theta, Index group) const;

 private:
  class Worker;
  using Visitor = std::function<void(Worker&, Index chunk, Index group)>;

  Index count_chunks() const;
  void visit_groups(const Vector& theta, const Visitor& visit) const;
  double sum_derivatives(const Vector& theta, Vector& gradient, Matrix* hessian) const;

  const Groups& groups_;
  const QuadratureRules& rules_;
  Vector counts_;
  std::vector<Index> members_;  // the groups whose count is positive
};

}  // namespace rootn::mixed
