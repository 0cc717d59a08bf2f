// Least squares with the linear parameters eliminated (variable projection).
//
// The mean of a regression is f = f_0(beta) + sum_j alpha_j phi_j(beta). For each beta, a linear
// least-squares solve gives the best alpha. That removes most curved ridges, and leaves a search
// with fewer dimensions. The Jacobian is that of Kaufman (1975).
#pragma once

#include <vector>

#include "contrast/contrast.hpp"
#include "formula/table.hpp"

namespace rootn {

/// How a nonlinear parameter's reference value q, which depends on a row, leads to start values.
enum class StartKind {
  balance,  // parameter^exponent = q cancels the other terms of a sum, as c = x does in x - c
  rate,     // parameter^exponent / q is a term of a function's argument, as in exp(-k*x)
  phase,    // parameter / q is an angle
};

struct StartRule {
  Index parameter_index;
  StartKind kind;
  double exponent;
};

/// The tapes take all parameters of the model, and the columns of its table. Rows are multiplied by
/// the square roots of their weights.
struct RegressionProgram {
  Tape basis;       // by row: each phi_j, then the response minus f_0
  Tape jacobian;    // by row: the derivative of f in each beta
  Tape references;  // q for each beta. It takes the values of one row as scalars.
  std::vector<Index> linear_indices;
  std::vector<StartRule> rules;            // one for each beta; q depends only on earlier ones
  std::vector<std::vector<Index>> groups;  // for each term of f, the indices of its rules
  bool is_exact;                           // whether least squares maximises the likelihood
};

/// -(n/2) log RSS as a function of beta, with the Gauss-Newton approximation of its Hessian.
class ProjectedLeastSquares final : public Contrast {
 public:
  /// The arguments must outlive this contrast. `feasible_set` is that of the whole model. Its
  /// linear inequalities are ignored.
  ProjectedLeastSquares(const RegressionProgram& program, const Table& table,
                        const FeasibleSet& feasible_set);

  /// The bounds of beta.
  const FeasibleSet& get_feasible_set() const { return feasible_set_; }

  Vector extract_nonlinear(const Vector& theta) const;

  /// The model's parameters: beta, and NaN for all others.
  Vector embed_nonlinear(const Vector& beta) const;

  /// The model's parameters: beta, the best alpha, and NaN for those that f does not use.
  Vector solve_linear(const Vector& beta) const { return project(beta).theta; }

  Index size() const override { return program_.rules.size(); }
  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& beta) const override { return project(beta).value; }
  double compute_hessian(const Vector& beta, Vector& gradient, Matrix& hessian) const override;

 private:
  struct Projection {
    Vector theta;
    Matrix columns;  // an orthonormal basis of the free phi_j, with some columns 0; the residuals
    double residual_norm = kNaN, value = kNaN;
  };
  Projection project(const Vector& beta) const;

  const RegressionProgram& program_;
  const Table& table_;
  const FeasibleSet& model_feasible_set_;
  FeasibleSet feasible_set_;
};

}  // namespace rootn
