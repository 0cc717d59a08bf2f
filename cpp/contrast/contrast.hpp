// A contrast H(theta): a log-likelihood or quasi-log-likelihood, to be maximised.
#pragma once

#include <memory>
#include <optional>

#include "contrast/feasible_set.hpp"
#include "contrast/optimum.hpp"

namespace rootn {

/// Every method may run on several threads at once. Where H is undefined it is NaN or -infinity.
class Contrast {
 public:
  virtual ~Contrast() = default;

  /// The number of parameters, p.
  virtual Index size() const = 0;

  /// The operation count of one `compute_value`, which sets search budgets and the use of threads.
  /// It is 0 if unknown, and the contrast then runs on one thread.
  virtual double estimate_evaluation_cost() const = 0;

  virtual double compute_value(const Vector& theta) const = 0;

  /// H at each row of `thetas`.
  virtual Vector compute_values(const RowMatrix& thetas) const;

  /// These return H, and resize and fill their outputs.
  virtual double compute_gradient(const Vector& theta, Vector& gradient) const;
  virtual double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const = 0;

  virtual bool has_exact_derivatives() const { return true; }

  /// (terms, p): the gradient of each term of H. Throws unless H is a sum of terms.
  virtual Matrix compute_scores(const Vector& theta) const;

  /// The variance of the gradient. By default the terms' scores are uncorrelated.
  virtual Matrix compute_score_variance(const Vector& theta) const;

  // The remaining methods are optional. They give the optimiser knowledge of the model.

  /// The result of a model-specific multistart search. If none, the generic search runs.
  virtual std::optional<Optimum> search_optimum(const FeasibleSet&) const { return std::nullopt; }

  /// A verified maximum in canonical form, if a method faster than `maximize_newton` finds one.
  /// `start` may be empty.
  virtual std::optional<Optimum> maximize_directly(const FeasibleSet&,
                                                   const Vector& /* start */) const {
    return std::nullopt;
  }

  /// An initial estimate of each parameter that has one, and NaN for the others.
  virtual Vector guess_parameters() const { return Vector::Constant(size(), kNaN); }

  /// A much cheaper contrast with nearly the same maxima, or null.
  virtual std::unique_ptr<Contrast> create_subsample() const { return nullptr; }

  /// Whether a local maximum is spurious, as when a variance has collapsed onto a few points.
  virtual bool is_degenerate(const Vector&) const { return false; }

  /// The point to report among the feasible points that give the same distribution as theta.
  virtual Vector canonicalize(const Vector& theta, const FeasibleSet&) const { return theta; }
};

/// H, or -infinity where theta is infeasible or H is not finite.
double compute_feasible_value(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& theta);

}  // namespace rootn
