// Thin ridges that curve far away from the mode, as that of mu in kappa (mu - x) when kappa nears
// 0. They hold little mass but much of the variance, and sampling around the mode never finds them.
#pragma once

#include "posterior/sampling/proposal_mixture.hpp"

namespace rootn::posterior {

/// Follows each parameter's profile outwards from a mode, in steps that double.
class ProfileTailProposals {
 public:
  ProfileTailProposals(const Density& density, const PosteriorMode& mode, double tolerance);

  /// Adds each profile component that the mixture would rarely sample.
  ProposalMixture add_components(ProposalMixture mixture) const;

 private:
  /// The posterior between two values of one parameter.
  struct ProfileComponent : Gaussian {
    double log_mass;  // relative to the mode's
  };
  static std::vector<ProfileComponent> follow_profile(const Density& density,
                                                      const PosteriorMode& mode, Index j, int side,
                                                      double tolerance);

  std::vector<ProfileComponent> components_;
};

}  // namespace rootn::posterior
