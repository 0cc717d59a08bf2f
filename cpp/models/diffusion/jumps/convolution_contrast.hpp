// The likelihood of increments that are normal noise plus compound Poisson jumps of any sizes.
#pragma once

#include "contrast/delegating.hpp"
#include "formula/table.hpp"
#include "models/diffusion/jumps/size_measure.hpp"

namespace rootn::sde {

/// See `ConvolutionBlock`. The tapes take the parameters, the constants, a block's variables and
/// one more scalar. The first two take the columns.
struct ConvolutionProgram {
  Tape rows, conditional;
  std::vector<SizeProgram> sizes;
};

/// Where the sizes depend on columns, each block has one value of those. An increment then has a
/// row in several blocks, and its term interpolates their log-densities.
struct ConvolutionData {
  Vector constants;
  Matrix columns;                // (rows, columns)
  Eigen::VectorXi block_starts;  // (blocks + 1)
  RowMatrix block_variables;     // (blocks, variables)
  RowMatrix block_radii;         // (blocks, tabulated states)
  Eigen::VectorXi term_indices;  // (rows), or empty if there is one block
  Vector weights;                // likewise
};

/// Its derivatives are finite differences.
class ConvolutionContrast final : public DelegatingContrast {
 public:
  ConvolutionContrast(const Contrast& delegate, ConvolutionProgram program, ConvolutionData data,
                      int refinement, Vector lower, Vector upper);

  double estimate_evaluation_cost() const override;
  double compute_value(const Vector& theta) const override { return compute_terms(theta).sum(); }
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  bool has_exact_derivatives() const override { return false; }
  Matrix compute_scores(const Vector& theta) const override;

  /// Approaches the maximum with BFGS, since a Hessian costs as much as many gradients. A failure
  /// is final: arbitrary starts are slow to evaluate, and seldom separate the jumps from the noise.
  std::optional<Optimum> maximize_directly(const FeasibleSet& feasible_set,
                                           const Vector& start) const override;

  Vector compute_terms(const Vector& theta) const;

 private:
  class Approximation;
  class LocalDifferences;

  /// Forward differences, which are accurate to about a percent of a standard error.
  Matrix estimate_scores(const Vector& theta, const Vector& terms) const;

  /// Calls `use` with a contrast that has accurate derivatives at theta.
  template <class Use>
  auto differentiate(const Vector& theta, Use use) const;

  ConvolutionProgram program_;
  ConvolutionData data_;
  int refinement_;
  Vector lower_, upper_;
};

}  // namespace rootn::sde
