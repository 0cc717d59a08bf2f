// Which integrals diverge, judged from the density at the two ends of each parameter's range.
#pragma once

#include "posterior/risk/loss.hpp"
#include "posterior/target/modes.hpp"

namespace rootn::posterior {

class Tails {
 public:
  Tails(const Density& density, const PosteriorMode& mode);

  /// The coordinates whose moment of that order is infinite. Order 0 is the mass.
  Flags find_infinite_moments(double order) const;

  /// The coordinates along which the loss grows faster than the density falls.
  Flags infinite_risk(const ScaledLoss& loss) const;

  /// Roughly the fraction of the mass that lies closer to a bound than numbers can tell.
  double unresolved = 0;

 private:
  void probe_bound(Index j, int side);
  bool diverges(const ScaledLoss& loss, Index j, int side) const;

  const Density& density_;
  const PosteriorMode& mode_;
  Matrix powers_;  // (d, 2)  the marginal density falls as distance^-power, below and above
};

}  // namespace rootn::posterior
