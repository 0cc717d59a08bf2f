// The contrast of many states whose increments are a multivariate regression.
//
// A row has responses y and regressors f. Its error y - F C f is normal with covariance S, where F
// and S are those of `ReverseTransition` for J and Q = b b'. Only C, J and b depend on the
// parameters, so H needs only the sums of squares and products of the rows that share a step.
#pragma once

#include <array>
#include <vector>

#include "contrast/delegating.hpp"
#include "formula/tape.hpp"
#include "models/diffusion/system/dual_matrix.hpp"

namespace rootn::sde {

/// The entries of C, J and b that are not 0. Both tapes take the parameters.
struct SystemProgram {
  Tape entries, derivatives;
  std::vector<std::array<Index, 3>> positions;  // of each entry: its matrix, row and column
  /// Of each derivative: its entry, then two parameters. The last is -1 for a first derivative.
  std::vector<std::array<Index, 3>> derivative_indices;
  std::array<Index, 3> column_counts;  // of C, J and b; that of J is the state count or 0
};

/// The rows that have one step. The columns are y and then f.
struct StepGroup {
  double step;
  std::vector<Index> indices;  // among all rows
  Matrix rows;
  Matrix reduced_rows;  // fewer rows with the same sums of squares and products
};

class SystemContrast final : public DelegatingContrast {
 public:
  /// `offset` is the part of H that depends only on the data.
  SystemContrast(const Contrast& delegate, SystemProgram program, std::vector<StepGroup> groups,
                 double offset);

  double estimate_evaluation_cost() const override { return evaluation_cost_; }
  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;
  Matrix compute_score_variance(const Vector& theta) const override;

  /// (rows, states): each error over its standard deviation, given those of the earlier states.
  Matrix compute_residuals(const Vector& theta) const;

 private:
  using Coefficients = std::array<DualMatrix, 3>;  // C, J and b

  /// The entries, their Jacobian (entries, p), and the derivatives that the program lists.
  struct Expansion {
    Vector entries;
    Matrix jacobian;
    Vector derivatives;
  };

  Expansion expand_entries(const Vector& theta, bool with_derivatives) const;

  /// The tangent is the derivative in the parameter `direction`, unless that is -1.
  Coefficients create_coefficients(const Expansion& expansion, Index direction = -1) const;

  /// Returns H. Unless it is null, `entry_gradient` gets the derivatives in the entries, as a
  /// column.
  double evaluate(const Coefficients& coefficients, DualMatrix* entry_gradient) const;

  SystemProgram program_;
  std::vector<StepGroup> groups_;
  double offset_, evaluation_cost_ = 0;
  Index state_count_, row_count_ = 0;
};

}  // namespace rootn::sde
