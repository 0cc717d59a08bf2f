#include "posterior/risk/global_minimum.hpp"

#include <algorithm>

#include "base/linear_algebra.hpp"

namespace rootn::posterior {
namespace {

constexpr Index kCandidates = 32, kMaxComparisonPoints = 1 << 19;
constexpr std::size_t kMaxStarts = 6;

/// The spread of the draws that lie nearest to the same mode as z.
Gaussian shape_near(const PosteriorSummary& summary, const Matrix& draws, const Vector& z) {
  const auto& modes = summary.modes;
  const PosteriorMode& nearest = *std::ranges::min_element(
      modes, {}, [&](const PosteriorMode& mode) { return mode.distance(z); });
  const Column distances = nearest.squared_distances(draws);
  Column weights = Column::Ones(draws.rows());
  for (const PosteriorMode& mode : modes)
    weights *= (distances <= mode.squared_distances(draws)).cast<double>();
  weights *= (distances < 100 * z.size()).cast<double>();
  return Gaussian::of(draws, weights, &nearest, z.size() + 2);
}

/// The points of low risk that are separated by higher risk.
std::vector<Vector> choose_starts(const PosteriorSummary& summary, const ImportanceSample& sample,
                                  const ScaledLoss& loss, const Matrix& draws) {
  const auto risk = [&](const Vector& z) {
    return sample.expect([&](const Matrix& points) { return loss.values(z, points); }).value[0];
  };
  std::vector<std::pair<double, Vector>> ranked;
  const auto consider = [&](const Vector& z) { ranked.emplace_back(risk(z), z); };
  consider(summary.mean);
  for (const PosteriorMode& mode : summary.modes) consider(mode.centre);
  for (Index k = 0; k < kCandidates; ++k) consider(draws.row(k * draws.rows() / kCandidates));
  std::ranges::stable_sort(ranked, {}, [](const auto& one) { return one.first; });

  const double margin = 0.3 * (ranked.back().first - ranked[0].first);
  std::vector<Vector> starts;
  for (const auto& [risk_value, z] : ranked) {
    if (risk_value > ranked[0].first + margin || starts.size() == kMaxStarts) break;
    const auto is_separated = [&, risk_value = risk_value, &z = z](const Vector& start) {
      return risk((start + z) / 2) > risk_value;
    };
    if (std::ranges::all_of(starts, is_separated)) starts.push_back(z);
  }
  return starts;
}

RiskMinimum descend_from(const PosteriorSummary& summary, const ImportanceSample& sample,
                         const ScaledLoss& loss, RiskMinimum minimum) {
  const Density& density = summary.density;
  for (int round = 0; round < 8; ++round) {
    std::optional<ImportanceSample> near;
    if (auto mixture = focus_on_minima(sample.mixture(), loss, {minimum});
        mixture && loss.loss->gradient)
      near.emplace(density, std::move(*mixture));
    const SurfaceIntegral surface_integral(density, loss, minimum.shape, summary.log_mass,
                                           density.size() == 2 ? 1e-3 : 0);
    const Risk risk(density, near ? *near : sample, surface_integral, loss, summary.unit,
                    minimum.shape, choose_pilot_softening(*loss.loss));
    const Vector from = minimum.z;
    minimum.z = risk.descend(from, risk.inverse_curvature(from), 3e-3).z;
    if (!near ||
        multiply(loss.inverse, minimum.z - from).norm() < 0.3 * loss.loss->half_height_radius)
      break;
  }
  return minimum;
}

/// Compares the risks on ever more points, until the lowest is clear.
RiskMinimum select_lowest_risk(const PosteriorSummary& summary, const ImportanceSample& pilot,
                               const ScaledLoss& loss, const std::vector<RiskMinimum>& minima) {
  const Index count = minima.size();
  const auto risks = [&](const Matrix& points) {
    Matrix all(points.rows(), count);
    for (Index k = 0; k < count; ++k) all.col(k) = loss.values(minima[k].z, points);
    return all;
  };
  ImportanceSample sample(summary.density,
                          focus_on_minima(pilot.mixture(), loss, minima).value_or(pilot.mixture()));
  sample.adapts = false;
  for (Index best;;) {
    const Integral risk = sample.expect(risks);
    const double min_risk = risk.value.minCoeff(&best);
    Matrix differences = Matrix::Identity(count, count);
    differences.col(best).array() -= 1;
    const bool is_decisive =
        (risk.value.array() - min_risk >= risk.errors(differences).array()).all();
    if (is_decisive || sample.size() >= kMaxComparisonPoints ||
        summary.density.get_spent_fraction() > 0.1 || !sample.refine(4))
      return minima[best];
  }
}

}  // namespace

std::optional<ProposalMixture> focus_on_minima(ProposalMixture mixture, const ScaledLoss& loss,
                                               const std::vector<RiskMinimum>& minima) {
  const double half_height_radius = loss.loss->half_height_radius, d = mixture.transforms.size();
  const double sharpness =
      (loss.loss->gradient ? 1 : d) / (half_height_radius * half_height_radius);
  const std::size_t before = mixture.components.size();
  for (const auto& [z, shape] : minima) {
    const Matrix window = sharpness * multiply(loss.inverse.transpose(), loss.inverse);
    const Gaussian windowed(z, positive_inverse(positive_inverse(shape.cov) + window));
    if (windowed.log_volume < shape.log_volume - 1.5)
      mixture.components.push_back({mixture.transform_gaussian(windowed), 1.0 / minima.size(), 0});
  }
  if (mixture.components.size() == before) return {};
  mixture.normalize();
  return mixture;
}

RiskMinimum find_global_risk_minimum(const PosteriorSummary& summary,
                                     const ImportanceSample& sample, const ScaledLoss& loss) {
  const Matrix draws = sample.resample(1024);
  const auto make_minimum = [&](const Vector& z) {
    return RiskMinimum{z, shape_near(summary, draws, z)};
  };
  if (loss.loss->convex) return descend_from(summary, sample, loss, make_minimum(summary.mean));

  // The sample cannot rank the starts of a narrow loss, whose minima lie near the modes.
  std::vector<Vector> starts;
  bool all_narrow = true;
  for (const PosteriorMode& mode : summary.modes) {
    const bool narrow = focus_on_minima(sample.mixture(), loss, {{mode.centre, mode}}).has_value();
    const double width =
        (loss.loss->half_height_radius * loss.lengths().cwiseQuotient(mode.sd())).maxCoeff();
    if (narrow) starts.push_back(mode_near(summary.density, mode, std::min(width, 1.0) / 2));
    all_narrow &= narrow;
  }
  if (!all_narrow)
    for (const Vector& z : choose_starts(summary, sample, loss, draws)) starts.push_back(z);

  std::vector<RiskMinimum> minima;
  for (const Vector& start : starts) {
    const RiskMinimum local_minimum = descend_from(summary, sample, loss, make_minimum(start));
    const auto same = [&](const RiskMinimum& known) {
      return (known.z - local_minimum.z).cwiseQuotient(known.shape.sd()).cwiseAbs().maxCoeff() <
             0.1;
    };
    if (std::ranges::none_of(minima, same)) minima.push_back(local_minimum);
  }
  return minima.size() == 1 ? minima[0] : select_lowest_risk(summary, sample, loss, minima);
}

}  // namespace rootn::posterior
