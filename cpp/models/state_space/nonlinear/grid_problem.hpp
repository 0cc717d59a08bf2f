// A model with one hidden state and its data, in the form that the grid filter reads.
#pragma once

#include "models/diffusion/numerical/state_grid.hpp"

namespace rootn::filtering {

/// A function of the nodes and of a row. The work that is the same in every row runs once.
struct HoistedTape {
  Tape preparation;  // from nodes to columns
  Tape rows;         // from those columns, with theta and a row of `values` as scalars
};

enum class InitialKind { stationary, density, point };

struct GridProblem {
  // These tapes take theta and a row of `transitions` as scalars, and states as columns.
  sde::GridProgram grid;
  Tape coefficients;  // the drift, |b|, and |b| given the noise of the observed states
  /// Of a source and a target: the log-density, and any two arguments of a Bessel term. It has no
  /// outputs if there is no closed form.
  Tape transition_density;
  bool is_smooth;  // see `TransitionKernel`

  /// Of a source and a target: the density of the observed states' increments. It may be empty.
  HoistedTape increment;
  HoistedTape observation;  // the log-density; its preparation takes theta alone
  InitialKind initial_kind;
  Tape initial;  // of theta and a row of `values`: the log-density at each node, or the point

  RowMatrix transitions;  // (transitions, 1 + inputs): a step, then the inputs during it
  RowMatrix values;       // (n, any)
  /// (n): a fractional index of `transitions`, which mixes two neighbours. In the first row of a
  /// sequence it selects the inputs of the stationary distribution.
  Vector positions;
  Flags is_first;        // (n): of a sequence
  Flags is_observed;     // (n): whether `observation` applies
  Flags is_conditioned;  // (n): the row has no term, since it determines a diffuse initial state
  Flags is_improper;     // (n): the diffuse state is still undetermined after the row

  Index get_row_count() const { return positions.size(); }
  bool has_increments() const { return !increment.rows.row_outputs.empty(); }
  bool has_closed_form() const { return !transition_density.row_outputs.empty(); }
};

}  // namespace rootn::filtering
