#include "posterior/sampling/tail_proposals.hpp"

#include "optimize/newton.hpp"
#include "posterior/target/log_barrier.hpp"

namespace rootn::posterior {
namespace {

constexpr Index kMaxProfileParameters = 8;
constexpr std::size_t kMaxTailComponents = 24;
constexpr double kMinProfileDistance = 6, kMaxProfileDistance = 1e6;  // in standard deviations
constexpr double kComponentWidth = 0.3;                               // its sd, over its distance
constexpr double kComponentWeight = 0.01, kLargeWeight = 10;

/// Whether the density is about as a normal one at the first component, one sd to each side of its
/// middle.
bool has_normal_tail(const Density& density, const PosteriorMode& mode, Index j, int side) {
  const Index d = density.size();
  const Vector slope = mode.cov.col(j) / mode.sd()[j];
  const Vector middle = mode.centre + side * kMinProfileDistance * slope;
  Matrix points(2 * (d - 1), d);
  for (Index i = 0, row = 0; i < d; ++i) {
    if (i == j) continue;
    const Vector aside = mode.cov.col(i) - slope[i] * slope;
    for (const int sign : {-1, 1}) points.row(row++) = middle + sign / std::sqrt(aside[i]) * aside;
  }
  const Column drops = mode.log_density - density.exact(points);
  return ((drops - (kMinProfileDistance * kMinProfileDistance + 1) / 2).abs() < 3).all();
}

}  // namespace

ProfileTailProposals::ProfileTailProposals(const Density& density, const PosteriorMode& mode,
                                           double tolerance) {
  if (density.size() < 2 || density.size() > kMaxProfileParameters) return;
  for (Index j = 0; j < density.size(); ++j)
    for (const int side : {-1, 1})
      for (const ProfileComponent& component : follow_profile(density, mode, j, side, tolerance))
        components_.push_back(component);
}

std::vector<ProfileTailProposals::ProfileComponent> ProfileTailProposals::follow_profile(
    const Density& density, const PosteriorMode& mode, Index j, int side, double tolerance) {
  std::vector<ProfileComponent> components;
  const Index d = density.size();
  const double sd = mode.sd()[j],
               bound = (side > 0 ? density.feasible_set.upper : density.feasible_set.lower)[j];
  const double max_distance = std::min(std::abs(bound - mode.centre[j]) / sd, kMaxProfileDistance);
  if (max_distance < 2 * kMinProfileDistance || has_normal_tail(density, mode, j, side)) return {};

  Vector point = mode.centre;
  double variance = 0;  // that the components add, relative to the mode's
  for (double distance = kMinProfileDistance; distance < 1.2 * max_distance; distance *= 2) {
    const double t = std::min(distance, 0.8 * max_distance), width = kComponentWidth * t * sd;
    const Vector before = point;
    point[j] = mode.centre[j] + side * t * sd;
    FeasibleSet restricted = density.full_set;
    restricted.lower[density.block[j]] = restricted.upper[density.block[j]] = point[j];
    const Density rest(density.contrast, density.prior, restricted);
    const LogBarrierObjective target(rest, rest.contrast);
    const Vector start = rest.extract(density.embed(point));
    if (target.compute_value(start) == -kInfinity) break;
    const Optimum optimum = maximize_newton(target, rest.feasible_set, start);
    if (optimum.status == Status::degenerate || !optimum.hessian.size() ||
        !optimum.hessian.allFinite())
      break;
    point = density.extract(rest.embed(optimum.theta));

    // Across the ridge it has the conditional distribution, and along it half the slope of the last
    // step.
    const Matrix across = positive_inverse(-optimum.hessian);
    Vector along = 0.5 * width / std::abs(point[j] - before[j]) * (point - before);
    along[j] = side * width;
    Matrix cov = transform_rows(along, along);
    for (Index a = 0; a < d - 1; ++a)
      for (Index b = 0; b < d - 1; ++b) cov(a + (a >= j), b + (b >= j)) += across(a, b);
    ProfileComponent component{Gaussian(point, cov),
                               density.exact(point.transpose())[0] - mode.log_density};
    component.log_mass += component.log_volume - mode.log_volume;

    // Later components may each hold as much mass as this one.
    if (!(component.log_mass + 2 * std::log(max_distance) > std::log(tolerance))) break;
    const double added = std::exp(component.log_mass) * t * t;
    if (added > tolerance / 10) components.push_back(component), variance += added;
  }
  return variance > 4 * tolerance ? components : std::vector<ProfileComponent>();
}

ProposalMixture ProfileTailProposals::add_components(ProposalMixture mixture) const {
  const std::vector<ProposalMixture::Component> known = mixture.components;
  for (const ProfileComponent& component : components_) {
    const Gaussian transformed = mixture.transform_gaussian(component);
    double hit_probability =
        0;  // roughly, that a normal point or a Cauchy point falls in the component
    for (const ProposalMixture::Component& one : known) {
      const double square = std::pow(one.distance(transformed.centre), 2);
      hit_probability +=
          one.weight * std::exp(transformed.log_volume - one.log_volume) *
          (std::exp(-square / 2) + std::pow(1 + square, -0.5 * (component.L.rows() + 1)) / 8);
    }
    if (std::exp(component.log_mass) > kLargeWeight * hit_probability &&
        mixture.components.size() < known.size() + kMaxTailComponents)
      mixture.components.push_back(
          {transformed, kComponentWeight + std::min(0.1, std::exp(component.log_mass)), 0});
  }
  mixture.normalize();
  return mixture;
}

}  // namespace rootn::posterior
