// The global search for the minimum risk, at the accuracy of a small sample.
#pragma once

#include "posterior/integration/importance_sample.hpp"
#include "posterior/risk/risk.hpp"

namespace rootn::posterior {

/// What is known of the posterior before the loss is looked at.
struct PosteriorSummary {
  const Density& density;
  const std::vector<PosteriorMode>& modes;
  Vector mean, unit;
  double log_mass;
};

struct RiskMinimum {
  Vector z;
  Gaussian shape;  // of the posterior around z
};

/// A point near the global minimum of the risk.
RiskMinimum find_global_risk_minimum(const PosteriorSummary& summary,
                                     const ImportanceSample& sample, const ScaledLoss& loss);

/// The mixture with more points around each minimum, if the loss looks at only a small part of the
/// posterior there.
std::optional<ProposalMixture> focus_on_minima(ProposalMixture mixture, const ScaledLoss& loss,
                                               const std::vector<RiskMinimum>& minima);

/// Rounds off the point u = 0 enough for a small sample to integrate a cusp there.
inline double choose_pilot_softening(const Loss& loss) { return loss.convex ? 1e-8 : 0.03; }

}  // namespace rootn::posterior
