// Nodes for the state of dX = a(X) dt + b(X) dW, which are evenly spaced in u = integral of dx /
// |b|.
//
// In that coordinate the noise is the same everywhere, so one spacing resolves every transition.
// The nodes belong to one reference value of the parameters, and serve all values near it.
#pragma once

#include <span>

#include "formula/table.hpp"

namespace rootn::sde {

/// Each tape takes the parameters, and the state as its only column.
struct GridProgram {
  Tape integrands;  // 1 / |b| and a / b^2
  Tape nodes;       // b, b', V and (b V')^2; see `TransitionKernel`
};

/// The row outputs of `tape` as columns.
Matrix evaluate_at_states(const Tape& tape, const Vector& theta, const Vector& states);

struct GridOptions {
  double spacing;        // in u
  double margin;         // the most that the grid extends beyond the given range, in u
  Index max_node_count;  // bounds the work

  /// The margin also ends where the stationary log-density has decreased by this much...
  double max_log_density_decrease = 16;
  /// ...but has this many nodes for interpolation, unless the domain ends first.
  int min_margin_node_count = 3;
  /// A cell across which |b| changes by a larger factor is at the end of the domain.
  double max_diffusion_ratio = 10;
  /// Newton's method finds each node to this fraction of the spacing, in a few iterations.
  double node_tolerance = 1e-10;
  int max_newton_iterations = 12;
};

class StateGrid {
 public:
  /// `lower` is a node. The grid is empty if it cannot reach `upper`.
  StateGrid(GridProgram program, const Vector& theta, double lower, double upper,
            const GridOptions& options);

  Index size() const { return nodes_.size(); }
  double get_spacing() const { return spacing_; }
  const Vector& get_nodes() const { return nodes_; }

  /// The first and last node of the range [lower, upper].
  Index get_first_interior() const { return first_interior_; }
  Index get_last_interior() const { return last_interior_; }

  /// |b| at each node, under the reference parameters.
  const Vector& get_scales() const { return scales_; }

  /// Replaces each state, which must be in [lower, upper], by its fractional node index.
  void locate_states(std::span<double> states) const;

  /// (nodes, 4): the outputs of `GridProgram::nodes`.
  Matrix evaluate_nodes(const Vector& theta) const;

  /// (nodes, 2): the integrals of `GridProgram::integrands`, from `lower` to each node.
  Matrix integrate_to_nodes(const Vector& theta) const;

 private:
  /// The nodes beyond `origin` in one direction, up to `target` and through the margin.
  std::vector<double> generate_nodes(const Vector& theta, double origin, double target,
                                     double direction, const GridOptions& options) const;

  GridProgram program_;
  double spacing_;
  Index first_interior_ = 0, last_interior_ = 0;
  Vector nodes_, scales_;
  Vector quadrature_points_;  // those of each cell in turn
  RowMatrix polynomials_;     // (cells, 6): the inverse width, then the terms of degree 1 to 5
};

}  // namespace rootn::sde
