// The generator of a Markov-modulated Poisson process, prepared for exponentiation.
#pragma once

#include <optional>

#include "models/markov/events/process.hpp"
#include "numerics/matrix_exponential.hpp"

namespace rootn::hmm {

/// What the terms of one chain share.
struct EventData {
  EventData(const Process& given, Gaps data);

  Process process;
  Gaps gaps;
  Vector marked;  // the lengths, with the sign bit set where no event follows
  double longest;
  std::vector<MatrixDirection> directions;
  std::vector<int> parameters, rate_of;  // for each direction; the state whose rate it is, or -1
};

/// For two states, exp(A x) = e^{leading x} (W + (I - W) e^{-gap x}), where W is the projection on
/// the leading eigenvector.
struct TwoStateSpectrum {
  explicit TwoStateSpectrum(const RowMatrix& A);

  double up, down;  // A(0, 1) and A(1, 0)
  double leading_eigenvalue, eigenvalue_gap;
  double weights[2];  // the diagonal of W
};

/// Q - Lambda minus its leading eigenvalue, and the rates divided by the largest. H does not depend
/// on either scale, so derivatives treat them as constants.
struct ScaledGenerator {
  ScaledGenerator(const EventData& event_data, const Vector& theta);

  RowMatrix A;
  Vector rates;
  double decay, unit;
  std::optional<TwoStateSpectrum> two_states;
};

/// (N * N, p + 1): the entries of Q, row by row, as an affine function of theta.
Matrix build_generator_map(const Process& process);

/// map (theta, 1), with negative values at the level of rounding error set to 0.
Matrix evaluate_affine_map(const Matrix& map, const Vector& theta);

}  // namespace rootn::hmm
