// The base of contrasts whose terms are computed numerically, near a reference estimate.
//
// Derivatives are central differences. Their steps are a small fraction of a standard error along
// the principal axes of the reference, so they depend neither on units nor on correlations.
// The stencil's coordinate of a scale is its logarithm, which straightens the ridge of s x^g.
#pragma once

#include "contrast/approximable.hpp"
#include "contrast/delegating.hpp"

namespace rootn::sde {

struct Stencil {
  Vector reference;      // (p)     a preliminary estimate
  Flags is_logarithmic;  // (p)
  Matrix steps;          // (p, p)  one step in each column
  Matrix inverse_steps;  // (p, p)

  /// The parameters whose coordinates are those of theta plus `shift`.
  Vector apply_shift(Vector theta, const Vector& shift) const;

  /// The derivative of each coordinate with respect to its parameter.
  Vector compute_slopes(const Vector& theta) const;

  /// Converts derivatives in the coordinates to derivatives in the parameters.
  void convert_derivatives(const Vector& theta, Vector& gradient, Matrix& hessian) const;
};

class NumericalContrast : public DelegatingContrast, public Approximable {
 public:
  double compute_gradient(const Vector& theta, Vector& gradient) const final;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const final;
  Matrix compute_scores(const Vector& theta) const final;

  /// Newton's method from `start` and then from the reference, within a budget. It always has a
  /// result, since the discretisation does not suit the starts of the generic search.
  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const final;

  std::unique_ptr<Contrast> create_approximation(const Vector& theta) const final;

  virtual Vector compute_terms(const Vector& theta) const = 0;

 protected:
  NumericalContrast(const Contrast& delegate, Stencil stencil)
      : DelegatingContrast(delegate), pilot_(delegate), stencil_(std::move(stencil)) {}

  /// (terms, p): column j is the terms at row 2j of `points`, minus those at row 2j + 1.
  virtual Matrix compute_term_differences(const RowMatrix& points) const = 0;

 private:
  /// Rows 2j and 2j + 1 are theta plus and minus step j, and the last row is theta. Before it,
  /// `with_pairs` inserts theta plus steps i and j, for each j < i.
  RowMatrix create_points(const Vector& theta, bool with_pairs) const;

  /// Full Newton steps, with as few Hessians as the accuracy of the scheme justifies. It gives up
  /// at a bound, or where H is not concave.
  std::optional<Optimum> maximize_undamped(const FeasibleSet& feasible_set, Vector theta) const;

  /// Returns H, and its derivatives in the stencil's coordinates. `hessian` may be null.
  double compute_differences(const Vector& theta, Vector& gradient, Matrix* hessian) const;

  const Contrast& pilot_;
  Stencil stencil_;
};

}  // namespace rootn::sde
