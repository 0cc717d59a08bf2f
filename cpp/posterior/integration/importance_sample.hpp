// Importance sampling with independent replicates of scrambled Sobol points, in any dimension.
#pragma once

#include "posterior/integration/integrator.hpp"
#include "posterior/sampling/proposal_mixture.hpp"

namespace rootn::posterior {

class ImportanceSample final : public PosteriorIntegrator {
 public:
  static constexpr Index kMinPoints = 4096;

  ImportanceSample(const Density& density, ProposalMixture mixture, Index points = kMinPoints);

  Integral expect(const Integrand& f, const Vector& kink = {}) const override;
  Marginal marginal(Index j) const override;

  /// Adds points. While the weights are uneven, it first fits the mixture again on more of them.
  bool refine(double factor) override;

  /// The same, with all its points drawn from another mixture.
  bool refine(double factor, ProposalMixture mixture);

  /// Points of equal weight, by stratified resampling.
  Matrix resample(Index count) const;

  Index size() const { return 2 * kReplicates * pairs_; }
  const ProposalMixture& mixture() const { return mixture_; }

  bool adapts = true;

 private:
  struct Chunk {
    int replicate;
    Matrix points;
    Column weights;  // times exp(log_scale)
    double log_scale;
    Column controls;
  };
  Index next_size(double factor) const;
  void extend(Index points);
  Matrix control_variates(const Integrand& f, const Vector& kink) const;
  double get_relative_scale(const Chunk& chunk) const {
    return std::exp(chunk.log_scale - log_scale_);
  }

  const Density& density_;
  ProposalMixture mixture_;
  std::vector<Chunk> chunks_;
  Index pairs_ = 0, trained_on_ = kMinPoints;
  double log_scale_, total_, efficiency_;
};

}  // namespace rootn::posterior
