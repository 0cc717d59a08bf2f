// Fits the mixture to the posterior by importance sampling and weighted EM.
#include <algorithm>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "posterior/sampling/proposal_mixture.hpp"

namespace rootn::posterior {
namespace {

constexpr double kFairEfficiency = 0.8, kGoodEfficiency = 0.9, kPerfectEfficiency = 0.99;
constexpr int kMaxRounds = 30;
constexpr std::size_t kMaxComponents = 24;

/// Weights raised to the largest power, up to 1, that leaves them that effective size.
Column tempered(const Sample& sample, double target_size) {
  const Column logs = sample.log_weights - sample.log_weights.maxCoeff();
  for (double power = 1;; power *= 0.8)
    if (Column w = compute_exp(power * logs); effective_size(w) >= target_size || power < 1e-3)
      return w;
}

/// Far points weigh more in the moments than in the mass, so the mixture should visit them more.
void emphasise_tails(Sample& sample) {
  const Column w = sample.weights();
  if (!(w.sum() > 0)) return;
  const double d = sample.points.cols(), near = d + 4 * std::sqrt(2 * d);
  Column squares = Column::Zero(w.size());
  for (const auto column : sample.points.colwise()) {
    const Column own = (column.array() - (w * column.array()).sum() / w.sum()).square();
    squares += own * (w.sum() / ((w * own).sum() + 1e-300));
  }
  sample.log_weights += compute_log((squares / near).max(1).min(1e3));
}

/// Chooses the transforms on the points of the first mode, and carries the components over.
void refit_transforms(ProposalMixture& mixture, const FeasibleSet& feasible_set,
                      const Matrix& points, const Column& weights) {
  constexpr std::size_t kMaxFitPoints = 2048;
  const std::vector<int> modes = mixture.locate_modes(points);
  std::vector<Index> own;
  const Index stride = (points.rows() / kMaxFitPoints) | 1;
  for (Index i = 0; i < points.rows(); ++i)
    if (!modes[i] && (i % stride == 0 || weights[i] > 0.1) && weights[i] > 1e-12) own.push_back(i);
  Column w = select_rows(weights, own);
  for (Index k = 0; k < w.size(); ++k) w[k] *= w[k] > 0.1 ? 1 : stride;
  if (effective_size(w) < 3 * feasible_set.size() + 10) return;

  const Transforms old = mixture.transforms;
  mixture.transforms =
      choose_transforms(old, feasible_set.lower, feasible_set.upper, select_rows(points, own), w);
  for (ProposalMixture::Component& one : mixture.components) {
    // Each principal axis of the old component, between the images of its two ends.
    const Index d = feasible_set.size();
    Matrix ends(2 * d + 1, d);
    ends << 0.5 * Matrix::Identity(d, d), -0.5 * Matrix::Identity(d, d), Matrix::Zero(1, d);
    Column unused;
    ends = to_unconstrained(mixture.transforms, to_parameters(old, one.unwhiten(ends), unused),
                            unused);
    const Matrix axes = (ends.topRows(d) - ends.middleRows(d, d)).transpose();
    static_cast<Gaussian&>(one) = Gaussian(ends.row(2 * d), transform_rows(axes, axes));
  }
}

/// Halves the components that have the points for it, and adds one at the heaviest point.
void grow(ProposalMixture& mixture, const Matrix& x, const Column& weights) {
  const double d = x.cols(), min_effective_size = 2 * (d + 1) * (d + 2) + 30;
  const Vector unit = Gaussian::of(x, weights).sd();
  const double effective = effective_size(weights);
  std::vector<ProposalMixture::Component>& all = mixture.components;
  std::ranges::stable_sort(all, std::ranges::greater(), &ProposalMixture::Component::weight);
  Index heaviest;
  weights.maxCoeff(&heaviest);
  const Vector location = x.row(heaviest);
  ProposalMixture::Component extra =
      std::ranges::min(all, {}, [&](const Gaussian& one) { return one.distance(location); });
  extra.centre = location, extra.weight = 0.05;

  for (std::size_t k = 0, count = all.size(); k < count && all.size() + 1 < kMaxComponents; ++k) {
    if (all[k].weight * effective < min_effective_size || all[k].weight < 0.8 / count) break;

    const auto [values, vectors] =
        decompose_symmetric(scale_symmetric(all[k].cov, unit.cwiseInverse()));
    const Vector shift =
        0.7 * std::sqrt(values.tail(1)[0]) * vectors.rightCols(1).cwiseProduct(unit);
    const Matrix cov = all[k].cov - transform_rows(shift, shift);
    const ProposalMixture::Component parent = all[k];
    all[k] = {Gaussian(parent.centre + shift, cov), parent.weight / 2, parent.mode};
    all.push_back({Gaussian(parent.centre - shift, cov), parent.weight / 2, parent.mode});
  }
  if (all.size() < kMaxComponents && effective > min_effective_size / 2) all.push_back(extra);
  mixture.normalize();
}

void refit(ProposalMixture& mixture, const FeasibleSet& feasible_set, const Sample& sample,
           bool growing) {
  const double d = feasible_set.size();
  Column weights = tempered(sample, std::min(4 * d + 12, sample.points.rows() / 4.0));
  refit_transforms(mixture, feasible_set, sample.points, weights);
  std::vector<Index> significant_rows;
  for (Index i = 0; i < weights.size(); ++i)
    if (weights[i] > 1e-18) significant_rows.push_back(i);
  Column unused;
  const Matrix x =
      to_unconstrained(mixture.transforms, select_rows(sample.points, significant_rows), unused);
  weights = select_rows(weights, significant_rows);
  if (growing) grow(mixture, x, weights);

  std::vector<ProposalMixture::Component>& all = mixture.components;
  const std::vector<ProposalMixture::Component> before = all;
  for (int step = 0; step < (all.size() > 1 ? 6 : 1); ++step) {
    check_interrupt();
    const Matrix shares = mixture.responsibilities(x);
    const Column each = weights / weights.sum();
    for (std::size_t k = 0; k < all.size(); ++k) {
      const Column own = each * shares.col(k).array();
      static_cast<Gaussian&>(all[k]) = Gaussian::of(x, own, &before[k], d + 2);
      all[k].weight = own.sum() + 1e-300;
    }
  }
  // Small components lie in the tails or on far modes, which weigh more in moments than in mass.
  for (ProposalMixture::Component& one : all) one.weight = std::pow(one.weight, 0.8) + 0.01;
  mixture.normalize();
}

}  // namespace

ProposalMixture adapt(ProposalMixture mixture, const Density& density, Index min_points,
                      Index max_points) {
  const bool retraining = min_points == max_points && min_points > 4096;
  ProposalMixture best = mixture;
  double best_efficiency = 0;
  for (Index round = 0, size = min_points, stalls = 0; round < kMaxRounds && stalls < 2; ++round) {
    Sample sample = mixture.draw(density, 1000 + min_points + round, 0, size / 2);
    if (retraining) emphasise_tails(sample);
    const double efficiency = effective_size(sample.weights()) / effective_size(sample.controls);
    if (!efficiency || !density.is_within_budget(4 * size)) break;
    if (efficiency > (round ? kGoodEfficiency : retraining ? kFairEfficiency : kPerfectEfficiency))
      return mixture;
    if (size == max_points) {
      stalls += efficiency < 1.05 * best_efficiency && (efficiency > 0.1 || round > 12);
      if (efficiency > best_efficiency) best = mixture, best_efficiency = efficiency;
    }
    refit(mixture, density.feasible_set, sample, round >= 2 || (round && min_points == max_points));
    if (round) size = std::min(2 * size, max_points);
  }
  return best_efficiency ? best : mixture;
}

}  // namespace rootn::posterior
