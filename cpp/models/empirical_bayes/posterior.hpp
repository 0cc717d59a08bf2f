// Each unit's posterior, summarised: in closed form for atoms and for normal data, and otherwise by
// adaptive quadrature.
#pragma once

#include "formula/table.hpp"

namespace rootn::eb {

/// The output arrays. A null pointer skips that output.
struct Summaries {
  double threshold;  // on the scale of lambda
  double tail;       // the probability outside each end of the interval
  double *log_marginal, *mean, *sd;
  double *above, *below;       // P(lambda > c) and P(lambda <= c), each accurate when tiny
  double *excess, *shortfall;  // E(lambda - c)+ and E(c - lambda)+
  double *lower, *upper;
};

/// Data x with sd s, under a mixture of normals: all sds positive, or all zero with ascending
/// means. The marginal leaves out 1/sqrt(2 pi).
void normal_posterior(const double* x, const double* s, Index rows, const Vector& means,
                      const Vector& sds, const Vector& weights, const Summaries& out);

/// The tape takes an atom as its scalar and gives the rows' log-likelihoods. Atoms ascend.
void atom_posterior(const Tape& tape, const Table& table, const Vector& atoms,
                    const Vector& weights, const Summaries& out);

/// A log-density in theta: its values at the nodes of each panel.
struct DensityTable {
  Vector edges;
  RowMatrix values;
};

/// The tape takes a row as its scalars and theta as its column, and gives the log-likelihood and
/// lambda. `cut` is the threshold as a theta, and the interval is written as thetas.
void density_posterior(const Tape& tape, const Table& table, const double* centres,
                       const double* widths, const DensityTable& prior, double cut,
                       const Summaries& out);

}  // namespace rootn::eb
