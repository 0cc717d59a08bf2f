// A linear Gaussian state-space model with m states and d columns, and its data:
//
//   dx = (A x + c) dt + dW,   cov(dW) = B dt
//   y_j = z_j' x + o_j + e_j,   e_j ~ N(0, r_j), independently
//
// A sequence starts in the stationary distribution of a second system (A, B, c), which can express
// any normal distribution. Diffuse states add an infinite variance to that.
#pragma once

#include <cstdint>
#include <vector>

#include "base/types.hpp"
#include "formula/tape.hpp"

namespace rootn::kalman {

/// The position of each matrix in the vector of all the system's entries.
struct Layout {
  int m, d;
  int A = 0, B = m * m, c = 2 * m * m;
  int initial = c + m;  // added to those three
  int z = 2 * initial, o = z + d * m, r = o + d;
  int size = r + d;
};

/// An output of a tape: an entry's value, or its derivative by parameter i, or by i and j.
struct Term {
  int entry, i, j;
};

/// The nonzero terms, each group in the order of the tapes' outputs.
struct Terms {
  std::vector<Term> values, first_derivatives, second_derivatives;
};

/// Parameters that can change sign together. The first of them is reported as positive.
using SignSymmetry = std::vector<int>;

/// Which entries of A can be nonzero.
enum class Feedback { none, diagonal, general };

struct Program {
  Layout layout;
  /// The tapes take the parameters and the input columns. They give the values, and the second one
  /// also the derivatives: as scalars for `constant` entries, and by row for `varying` ones.
  Tape value_tape, derivative_tape;
  Terms constant, varying;
  std::vector<int> diffuse_states;
  std::vector<SignSymmetry> symmetries;
  std::vector<int> location_parameters;  // H is quadratic in these

  /// Whether `terms` has an entry in [begin, end).
  static bool has_entry(const std::vector<Term>& terms, int begin, int end);

  Feedback find_feedback() const;

  Feedback feedback = find_feedback();
  bool has_varying_entries = !varying.values.empty();
  bool has_varying_dynamics = has_entry(varying.values, layout.A, layout.c);
  bool has_varying_initial = has_entry(varying.values, layout.initial, layout.initial + layout.c);
  bool has_varying_gains = has_varying_dynamics || has_entry(varying.values, layout.z, layout.o) ||
                           has_entry(varying.values, layout.r, layout.size);
  bool has_free_loadings = has_entry(constant.first_derivatives, layout.z, layout.o) ||
                           has_entry(varying.first_derivatives, layout.z, layout.o);

  Index get_parameter_count() const { return value_tape.scalar_input_count; }
};

struct Observations {
  Observations(const Program& program, Matrix values, Vector steps, Matrix inputs);

  Index get_row_count() const { return steps.size(); }
  bool is_observed(Index row) const;

  Matrix values;  // (n, d)  NaN is missing
  Vector steps;   // (n)     since the previous row; infinite where a sequence starts
  Matrix inputs;  // (n, k)  the tapes' columns

  /// (n + 1): whether a row changes the covariance as the previous row did.
  std::vector<std::uint8_t> is_repeated;
  /// The distinct finite steps and each row's index among them, if their transitions are cached.
  std::vector<double> distinct_steps;
  std::vector<std::uint8_t> step_indices;
  double max_step = 0, span = 0;  // the maximum and the sum of the finite steps
  Index sequence_count = 0, observed_row_count = 0, repeated_row_count = 0;
};

/// The tapes' outputs at one point.
struct System {
  System(const Program& program, const Observations& data, const Vector& theta,
         bool has_derivatives);

  const Program& program;
  const Observations& data;
  Vector constant_terms;
  Matrix varying_terms;  // (n, terms)
};

}  // namespace rootn::kalman
