// A distribution close to the posterior that is easy to draw from: a mixture of normals in
// transformed coordinates. Each normal has a defensive Cauchy component, which keeps importance
// weights bounded.
#pragma once

#include "posterior/sampling/transform.hpp"
#include "posterior/target/modes.hpp"

namespace rootn::posterior {

/// Points with their importance weights.
struct Sample {
  Matrix points;
  Column log_density, log_volumes, log_weights;  // the last is the sum of the others
  Column
      controls;  // the weights that the mixture's own normals would get in place of the posterior

  /// Scaled so that the largest is 1.
  Column weights() const {
    return compute_exp(log_weights - std::max(log_weights.maxCoeff(), -1e300));
  }
};

/// Standard normal Sobol points [begin, begin + count), from coordinate `first` of the sequence on.
Matrix normal_points(std::uint64_t seed, int first, Index begin, Index count, Index dimension);

struct ProposalMixture {
  struct Component : Gaussian {
    double weight;
    int mode;
  };

  ProposalMixture(const FeasibleSet& feasible_set, const std::vector<PosteriorMode>& modes);

  /// A normal distribution of the parameters in transformed coordinates, by linearising at its
  /// centre.
  Gaussian transform_gaussian(const Gaussian& gaussian) const;

  /// Normal points [begin, begin + pairs) of one replicate and an eighth as many Cauchy ones, each
  /// with its mirror image in its component. `widening` widens every component. The sum of the
  /// weights over 2 pairs estimates the mass. `begin` and `pairs` are multiples of 8.
  Sample draw(const Density& density, std::uint64_t seed, Index begin, Index pairs,
              double widening = 1, bool exact = false) const;

  /// (points, components): the probability of each normal at each point.
  Matrix responsibilities(const Matrix& x) const;

  /// The normals' probability that parameter j is below `value`.
  double below(Index j, double value) const;

  /// The mode that each point belongs to.
  std::vector<int> locate_modes(const Matrix& points) const;

  int count_modes() const;
  void normalize();

  Transforms transforms;
  std::vector<Component> components;
  Vector safe_point;
};

/// Improves the mixture on samples of `min_points` to `max_points` points, until the weights are
/// even or stop improving.
ProposalMixture adapt(ProposalMixture mixture, const Density& density, Index min_points,
                      Index max_points);

}  // namespace rootn::posterior
