// The log-likelihood of a large model as a contrast.
#pragma once

#include "contrast/contrast.hpp"
#include "models/markov/large/model.hpp"

namespace rootn::hmm::large {

/// The gradient is exact. The Hessian and the scores are finite differences, accurate to about six
/// digits, and cost one E-step for each parameter.
class LargeLikelihood final : public Contrast {
 public:
  /// The terms complete `domain`, which replaces that of the model.
  LargeLikelihood(Model model, Domain domain);

  Index size() const override { return model_.chain->parameters; }
  double estimate_evaluation_cost() const override { return model_.estimate_evaluation_cost(); }
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Matrix compute_score_variance(const Vector& theta) const override;
  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const override;

  /// The rows and columns of the Hessian for these parameters.
  Matrix compute_hessian_block(const Vector& theta, const std::vector<Index>& indices) const;

  Vector compute_terms(const Vector& theta) const;

  const Model& get_model() const { return model_; }

 private:
  using VectorFunction = std::function<Vector(Evaluator&, const Vector&)>;

  /// The derivatives of `function` in these parameters, as columns.
  Matrix differentiate(const VectorFunction& function, const Vector& theta,
                       const std::vector<Index>& indices) const;

  Vector lower_, upper_;  // before the terms restricted them
  Model model_;
};

}  // namespace rootn::hmm::large
