// Conditional least squares: H = -1/2 the sum of e^2, with e = (y - m'p) / spread.
#pragma once

#include "contrast/contrast.hpp"
#include "models/markov/chain/chain.hpp"

namespace rootn::hmm {

class LeastSquaresContrast final : public Contrast {
 public:
  /// Row t of `arrivals` is the step into row t. Output j * columns + c of `means` is the mean of
  /// column c in state j. The spreads are those of the errors at `pilot`.
  LeastSquaresContrast(std::shared_ptr<const Chain> chain, std::shared_ptr<const Term> arrivals,
                       std::shared_ptr<const Term> means, Matrix y, Vector pilot,
                       FeasibleSet feasible_set);

  Index size() const override { return chain_->parameters; }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  bool has_exact_derivatives() const override { return false; }
  Matrix compute_score_variance(const Vector& theta) const override;
  Vector guess_parameters() const override { return pilot_; }

  /// The sum of D D', with D the gradient of the predicted mean: the expected curvature.
  Matrix gram(const Vector& theta) const { return pass(theta, Outer::derivatives).outer; }

 private:
  enum class Outer { none, derivatives, scores };
  struct Sums {
    Vector squares;  // for each column
    Vector gradient;
    Matrix outer;
  };
  Sums pass(const Vector& theta, Outer outer) const;

  std::shared_ptr<const Chain> chain_;
  std::shared_ptr<const Term> arrivals_, means_;
  Matrix y_;
  Vector pilot_, precisions_;
  FeasibleSet feasible_set_;
};

}  // namespace rootn::hmm
