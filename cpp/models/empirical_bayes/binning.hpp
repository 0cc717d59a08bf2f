// Kernel sums in time proportional to the number of units, through a lattice that has nodes only
// where there are data. Positions are in steps from an origin.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn::eb {

struct Bins {
  std::vector<double> nodes;  // whole numbers, ascending
  std::vector<double> masses;
};

struct Positions {
  const double* x;  // NaN is skipped
  Index rows;
  double origin, step;

  double operator[](Index i) const { return (x[i] - origin) * (1 / step); }
};

/// Shares each weight (1 if null) between the two nodes around its unit. Both are listed.
Bins bin_linearly(const Positions& positions, const double* weights);

/// (points, terms): the sums of mass t^k exp(-t^2 / 2), with t = (node - point) / bandwidth.
RowMatrix gaussian_moments(const Bins& bins, const Vector& points, const Vector& bandwidths,
                           int terms);

/// Interpolates each column of `table` between the `nodes` that `bin_linearly` listed for these
/// positions, and writes column 0 over column 1, or column 2 where column 1 is under
/// `min_denominator`.
void interpolate_ratio(const Positions& positions, const std::vector<double>& nodes,
                       const RowMatrix& table, double min_denominator, double* out);

}  // namespace rootn::eb
