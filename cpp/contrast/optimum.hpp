// The results of maximising a contrast.
#pragma once

#include "base/types.hpp"

namespace rootn {

enum class Status {
  converged,    // a verified, isolated local maximum
  no_start,     // H was not finite at any initial point
  unbounded,    // H increases until floating-point range or precision is exhausted
  at_infinity,  // H approaches a finite limit as some parameters diverge
  singular,     // H is constant in some direction
  degenerate,   // a maximum that `Contrast::is_degenerate` rejects
  stalled,      // the solver stopped at a point that is not a verified maximum
};

struct Optimum {
  Status status = Status::no_start;
  Vector theta = {};
  double value = -kInfinity;
  Matrix hessian = {};
  Flags failed_parameter_mask = {};  // after a failure, the parameters involved
  bool is_limit = false;             // whether a converged result has parameters at a limit

  // The starts tried, those that reached this optimum, and those that were degenerate or unbounded.
  int start_count = 1, agreeing_count = 1, degenerate_count = 0;

  bool is_converged() const { return status == Status::converged; }

  /// Whether the point is useless as a start: H is spuriously high there.
  bool is_degenerate() const { return status == Status::degenerate || status == Status::unbounded; }

  /// Whether Newton's method produced this result. Other solvers leave no Hessian.
  bool has_hessian() const { return hessian.size(); }
};

struct Covariance {
  Matrix inverse_hessian;  // J^-1 within the active constraints, for J = -H''; NaN unless J > 0
  Matrix sandwich;         // J^-1 (variance of the gradient) J^-1; empty unless requested
  Flags at_bound;          // parameters that the active constraints determine; their rows are 0
};

struct Estimate {
  Optimum optimum;
  Covariance covariance;  // empty after a failure
};

}  // namespace rootn
