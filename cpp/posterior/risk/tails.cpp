#include "posterior/risk/tails.hpp"

namespace rootn::posterior {
namespace {

constexpr double kFar = 1e12, kFarther = 1e15;  // in standard deviations
constexpr double kLightTailDrop = 1000, kMargin = 0.01;

bool is_open(const FeasibleSet& feasible_set, Index j, int side) {
  return std::isinf(side ? feasible_set.upper[j] : feasible_set.lower[j]);
}

}  // namespace

Tails::Tails(const Density& density, const PosteriorMode& mode)
    : density_(density), mode_(mode), powers_(Matrix::Constant(density.size(), 2, kInfinity)) {
  for (Index j = 0; j < density.size(); ++j)
    for (const int side : {0, 1}) {
      if (!is_open(density.feasible_set, j, side)) {
        probe_bound(j, side);
        continue;
      }
      const auto at = [&](double distance) {
        return mode.centre[j] + (side ? distance : -distance) * mode.sd()[j];
      };
      Vector far = mode.centre;
      far[j] = at(kFarther);
      if (density.exact(far.transpose())[0] < mode.log_density - kLightTailDrop) continue;
      const double log_ratio =
          log_marginal(density, mode, j, at(kFar)) - log_marginal(density, mode, j, far[j]);
      if (std::isfinite(log_ratio)) powers_(j, side) = log_ratio / std::log(kFarther / kFar);
    }
}

void Tails::probe_bound(Index j, int side) {
  const double bound = side ? density_.feasible_set.upper[j] : density_.feasible_set.lower[j],
               sd = mode_.sd()[j];
  const double gap = bound ? 1e-15 * std::abs(bound) : std::min(1e-49, 1e-20 * sd);
  const auto log_density_at = [&](double distance) {
    Vector point = mode_.centre;
    point[j] = bound + (side ? -distance : distance);
    return density_.exact(point.transpose())[0];
  };
  const double nearest = log_density_at(gap);
  if (nearest < mode_.log_density + 3) return;
  const double power = (nearest - log_density_at(1e6 * gap)) / std::log(1e6);
  if (power >= 1 - kMargin)
    powers_(j, side) = 0;
  else
    unresolved += std::exp(nearest - mode_.log_density) * gap / ((1 - power) * sd);
}

Flags Tails::find_infinite_moments(double order) const {
  return powers_.rowwise().minCoeff().array() <= order + 1 + kMargin;
}

Flags Tails::infinite_risk(const ScaledLoss& loss) const {
  Flags result(density_.size());
  for (Index j = 0; j < result.size(); ++j)
    result[j] = diverges(loss, j, 0) || diverges(loss, j, 1);
  return result;
}

bool Tails::diverges(const ScaledLoss& loss, Index j, int side) const {
  constexpr Index kProbeCount = 30;  // each twice as far out as the last
  if (!is_open(density_.feasible_set, j, side)) return false;
  Matrix probe_points = mode_.centre.transpose().replicate(kProbeCount, 1);
  for (Index k = 0; k < kProbeCount; ++k)
    probe_points(k, j) += std::ldexp(side ? 1 : -1, k) * mode_.sd()[j];
  const Column logs = compute_log(loss.values(mode_.centre, probe_points));
  Index last = kProbeCount - 1;
  while (last > 1 && !(logs[last] < kInfinity)) --last;
  const double growth = logs[last] - logs[last - 1];
  if (powers_(j, side) < kInfinity) return growth / std::log(2) + 1 + kMargin >= powers_(j, side);
  if (last == kProbeCount - 1) return false;
  const Column log_densities = density_.exact(probe_points.middleRows(last - 1, 2));
  return growth + std::log(2) >= log_densities[0] - log_densities[1];
}

}  // namespace rootn::posterior
