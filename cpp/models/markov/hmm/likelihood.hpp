// The log-likelihood of a chain as a contrast.
#pragma once

#include "contrast/contrast.hpp"
#include "models/markov/hmm/model.hpp"

namespace rootn::hmm {

/// For any terms. Its search is the one for any contrast.
class ChainContrast : public Contrast {
 public:
  explicit ChainContrast(std::shared_ptr<const Chain> chain) : chain_(std::move(chain)) {}

  Index size() const override { return chain_->parameters; }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;

  /// The log-density of each row, given the earlier ones.
  Vector compute_terms(const Vector& theta) const;

 private:
  std::shared_ptr<const Chain> chain_;
};

/// For terms that are formulas, which allow EM, an order of the states and a test for collapse.
class Likelihood final : public ChainContrast {
 public:
  explicit Likelihood(Model model) : ChainContrast(model.chain), model_(std::move(model)) {}

  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override;
  bool is_degenerate(const Vector& theta) const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

  const Model& model() const { return model_; }

 private:
  Model model_;
};

}  // namespace rootn::hmm
