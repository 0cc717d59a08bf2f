// The likelihood of a one-state diffusion, interpolated from its transition kernel on a grid.
//
// The log-density of a move from x to y in a step h is
//
//     -log(2 pi h) / 2 - log |b(y)| - (u(y) - u(x))^2 / (2 h) S(x, y) + R(x, y; h),
//
// where b and u are those of the grid. S is the square of the mean of dz/du between x and y, and R
// is the remainder. Both are smooth, so they are tabulated at the nodes, in one slice for S and one
// for each of a few steps. H is then linear in the table, with weights that depend only on the
// data. So the cost of an evaluation does not depend on the number of rows. If all steps are equal,
// one slice has both terms.
#pragma once

#include "models/diffusion/numerical/numerical_contrast.hpp"
#include "models/diffusion/numerical/state_grid.hpp"

namespace rootn::sde {

struct GridData {
  Vector starts, ends;  // x and y of each increment
  Vector offsets;       // -log(2 pi h) / 2 - log |b(y)|
  Vector tabulated_steps;
  // Each h, and its fractional index in `tabulated_steps`. They are unused if that has one entry.
  Vector steps, step_positions;
};

class GridContrast final : public NumericalContrast {
 public:
  /// The nodes of each interpolating polynomial. The grid needs at least this many, and so do the
  /// tabulated steps unless every position is an integer.
  static constexpr int kOrder = 6;

  /// No substep is shorter than `min_substep`.
  GridContrast(const Contrast& delegate, Stencil stencil, StateGrid grid, GridData data,
               double min_substep, bool is_smooth);

  double estimate_evaluation_cost() const override { return evaluation_cost_; }
  double compute_value(const Vector& theta) const override;
  Vector compute_terms(const Vector& theta) const override;

 private:
  /// The entries (i, j) of the table with |i - j| <= half_width.
  struct Slice {
    Index half_width = 0, offset = 0;
    Index get_index(Index i, Index j) const { return offset + (2 * i + 1) * half_width + j; }
  };

  /// The table at the entries that have a weight, and 0 elsewhere.
  Vector compute_table(const Vector& theta) const;

  /// (rows, tables): the terms without their offsets, for each column of `tables`.
  Matrix interpolate_tables(const Matrix& tables) const;

  Matrix compute_term_differences(const RowMatrix& points) const override;

  /// Calls visit(row, slice, factor, weights of x, weights of y) for each slice that a row uses.
  template <class Visit>
  void visit_rows(Visit visit) const;

  StateGrid grid_;
  GridData data_;  // with the states replaced by their fractional node indices
  double min_substep_;
  bool is_smooth_;
  std::vector<Slice> slices_;  // R at each tabulated step, then S
  Vector weights_;             // of the table's entries in H
  double offset_sum_, evaluation_cost_ = 0;
};

}  // namespace rootn::sde
