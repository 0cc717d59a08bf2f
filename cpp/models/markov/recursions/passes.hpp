// Passes over runs of rows, a group of lanes at a time. Each group is tried with doubles, and
// redone with extended exponents if those left the safe range.
#pragma once

#include <span>

#include "models/markov/chain/evaluated_chain.hpp"

namespace rootn::hmm {

/// Rows of one sequence, with what the rest of it contributes. All four are logarithms.
struct Run {
  Index begin, length;
  const double* log_alpha_in;  // (N)      the distribution of the first state, given earlier rows
  const double*
      log_beta_in;        // (N)      the density of later rows given the next state, up to a factor
  double* log_alpha_out;  // (N + 1)  out: the distribution of the next state, and the density of
                          // these rows
  double* log_beta_out;   // (N)      out: `log_beta_in` for the rows before; its mean under
                          // `log_alpha_in` is 1
  const Segment* segment = nullptr;
  double* link = nullptr;  // out: see `Link`
};

using Runs = std::span<const Run>;

enum class StateProbabilityKind { predicted, filtered, log_filtered, smoothed };

/// Where a pass leaves what it finds. Tables have a row for each row of the data.
struct Outputs {
  StateProbabilityKind kind = StateProbabilityKind::smoothed;
  double* distributions = nullptr;  // (rows, N)
  double* transitions =
      nullptr;              // (rows, entries): dH/dP; for a constant P one row, which is added to
  Matrix* cross = nullptr;  // (p, p), added to: cross + cross' is the part of H'' that has no P'',
                            // b'' or delta'' in it, and spans no boundary
};

/// What joins a segment's share of the Hessian to its neighbours'. With W the filter's derivative
/// at its start, `cross` gains back' W, and the derivative at its end is carry W + own. The rows of
/// W are scaled by beta, and sum to 0.
struct Link {
  Link(double* data, Index n, Index p)
      : own(data, n, p), carry(data + n * p, n, n), back(data + n * (p + n), n, p) {}
  static Index size(Index n, Index p) { return n * (2 * p + n); }

  Eigen::Map<Matrix> own, carry, back;
};

/// Fills `log_alpha_out`.
void filter(const EvaluatedChain& at, Runs runs, const Outputs& outputs = {});

/// Fills `log_alpha_out` N times over: once from each state.
void transfer(const EvaluatedChain& at, Runs runs);

/// Fills `log_alpha_out` and `log_beta_out`.
void smooth(const EvaluatedChain& at, Runs runs, const Outputs& outputs = {});

/// For whole sequences, (rows, p): the gradient of the log-density of each row given earlier ones.
void score(const EvaluatedChain& at, Runs runs, double* scores);

}  // namespace rootn::hmm
