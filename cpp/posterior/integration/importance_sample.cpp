#include "posterior/integration/importance_sample.hpp"

#include <boost/random/splitmix64.hpp>

#include "base/parallel.hpp"

namespace rootn::posterior {
namespace {

constexpr Index kChunkPairs = 256, kMaxNumbers = 1 << 26, kMaxTrainingPoints = 1 << 16,
                kLargeSampleSize = 1 << 18;
constexpr double kPoorEfficiency = 0.85;

}  // namespace

ImportanceSample::ImportanceSample(const Density& density, ProposalMixture mixture, Index points)
    : density_(density), mixture_(std::move(mixture)) {
  extend(points);
}

void ImportanceSample::extend(Index points) {
  const Index pairs = points / (2 * kReplicates), added = pairs - pairs_;
  const Index step = std::min(added, kChunkPairs), steps = (added + step - 1) / step;
  const Index first = chunks_.size(), count = kReplicates * steps;
  chunks_.resize(first + count);
  // Sobol points converge faster if the weights fade out towards the edge of the unit cube.
  const double widening = 1 + std::min(0.25, 1.0 / density_.size());
  parallel_for(
      count, 2 * kReplicates * added * density_.estimate_evaluation_cost(), [&](Index task) {
        const int replicate = task % kReplicates;
        const Index begin = pairs_ + task / kReplicates * step;
        Sample sample =
            mixture_.draw(density_, 1 + replicate, begin, std::min(step, pairs - begin), widening);
        const double max_log_weight = sample.log_weights.maxCoeff();
        // A loss may overflow where the weight is next to nothing.
        for (Index i = 0; i < sample.points.rows(); ++i)
          if (!(sample.log_weights[i] > max_log_weight - 300 || sample.controls[i] > 1e-12))
            sample.points.row(i) = mixture_.safe_point;
        chunks_[first + task] = {replicate, std::move(sample.points), sample.weights(),
                                 max_log_weight, std::move(sample.controls)};
      });
  pairs_ = pairs;

  log_scale_ = std::ranges::max(chunks_, {}, &Chunk::log_scale).log_scale;
  double squares = total_ = 0, ideal = 0;
  for (const Chunk& chunk : chunks_) {
    total_ += get_relative_scale(chunk) * chunk.weights.sum();
    ideal += effective_size(chunk.controls);
    squares += get_relative_scale(chunk) * get_relative_scale(chunk) * chunk.weights.square().sum();
  }
  efficiency_ = total_ * total_ / (squares * ideal);
}

Index ImportanceSample::next_size(double factor) const {
  const auto fits = [&](Index points) {
    return points * (density_.size() + 2) <= kMaxNumbers && density_.is_within_budget(points);
  };
  Index points = size() * choose_growth_factor(factor);
  while (points > size() && !fits(points)) points /= 2;
  return points;
}

bool ImportanceSample::refine(double factor) {
  const Index points = next_size(factor), training = std::min(points / 8, kMaxTrainingPoints);
  if (points == size()) return false;
  // Even weights may hide a thin tail, which is worth a look before very many points are spent.
  const bool uncertain = efficiency_ < kPoorEfficiency || points >= kLargeSampleSize;
  if (uncertain && adapts && training >= 4 * trained_on_) {
    trained_on_ = training;
    ProposalMixture better = adapt(mixture_, density_, training, training);
    if (better.components[0].centre != mixture_.components[0].centre)
      return refine(factor, std::move(better));
  }
  return extend(points), true;
}

bool ImportanceSample::refine(double factor, ProposalMixture mixture) {
  const Index points = next_size(factor);
  if (points == size()) return false;
  mixture_ = std::move(mixture), pairs_ = 0;
  chunks_.clear();
  extend(points);
  return true;
}

/// (m, replicates). Where f steps across a plane theta_j = kink_j, the same step under the mixture
/// has nearly the same sampling error, and a known mean. This is that error.
Matrix ImportanceSample::control_variates(const Integrand& f, const Vector& kink) const {
  const Index d = kink.size();
  const Vector base =
      mixture_.safe_point + 0.1 * (chunks_[0].points.row(0).transpose() - mixture_.safe_point);
  Matrix probes = base.transpose().replicate(4 * d, 1);
  for (Index j = 0; j < d; ++j)
    for (int k = 0; const double offset : {-1e-4, 1e-4, -1e-3, 1e-3})
      probes(4 * j + k++, j) = kink[j] + offset * std::abs(base[j] - kink[j]);
  const Matrix sides = f(probes);
  Matrix errors = Matrix::Zero(sides.cols(), kReplicates);
  for (Index j = 0; j < d; ++j) {
    const Vector step = sides.row(4 * j) - sides.row(4 * j + 1);
    const Vector wider = sides.row(4 * j + 2) - sides.row(4 * j + 3);
    const bool inside =
        kink[j] > density_.feasible_set.lower[j] && kink[j] < density_.feasible_set.upper[j];
    if (!inside || !((wider - step).norm() < 0.1 * step.norm())) continue;
    const double exact = mixture_.below(j, kink[j]);
    for (const Chunk& chunk : chunks_) {
      const double below = (chunk.points.col(j).array() < kink[j]).select(chunk.controls, 0).sum();
      errors.col(chunk.replicate) += (below - exact * chunk.controls.sum()) / (2 * pairs_) * step;
    }
  }
  return errors;
}

Integral ImportanceSample::expect(const Integrand& f, const Vector& kink) const {
  std::vector<Matrix> parts(chunks_.size());
  parallel_for(chunks_.size(), 40.0 * size() * density_.size(), [&](Index k) {
    const Chunk& chunk = chunks_[k];
    const Matrix values = f(chunk.points);
    parts[k].resize(values.cols(), 2);
    for (Index j = 0; j < values.cols(); ++j) {
      parts[k](j, 0) = (values.col(j).array() * chunk.weights).sum();
      parts[k](j, 1) = (values.col(j).array().abs() * chunk.weights).sum();
    }
  });
  const Index m = parts[0].rows();
  Matrix sums = Matrix::Zero(m, kReplicates), masses = Matrix::Zero(1, kReplicates);
  Integral result{Vector(m), {}, Vector::Zero(m), log_scale_ + std::log(total_ / size())};
  for (std::size_t k = 0; k < chunks_.size(); ++k) {
    const double scale = get_relative_scale(chunks_[k]) / total_;
    sums.col(chunks_[k].replicate) += kReplicates * scale * parts[k].col(0);
    masses(chunks_[k].replicate) += kReplicates * scale * chunks_[k].weights.sum();
    result.size += scale * parts[k].col(1);
  }
  if (kink.size()) sums -= control_variates(f, kink);
  result.value = sums.rowwise().mean();
  for (int r = 0; r < kReplicates; ++r) sums.col(r) -= masses(r) * result.value;
  result.noise = estimate_noise(sums);
  result.log_mass_error = estimate_noise(masses).norm();
  return result;
}

Marginal ImportanceSample::marginal(Index j) const {
  // Bins of equal width in t = v / (1 + |v|), where v is the transformed coordinate, standardised.
  constexpr int kBins = 8192;
  double centre = 0, variance = 0;
  for (const auto& one : mixture_.components) centre += one.weight * one.centre[j];
  for (const auto& one : mixture_.components)
    variance += one.weight * (one.cov(j, j) + std::pow(one.centre[j] - centre, 2));
  const double unit = 2 * std::sqrt(variance);
  Marginal result{std::vector<double>(kBins + 1), std::vector<double>(kBins + 1)};
  for (const Chunk& chunk : chunks_) {
    Column unused = Column::Zero(chunk.weights.size());
    const Column v =
        (mixture_.transforms[j].to_unconstrained(chunk.points.col(j), unused) - centre) / unit;
    const Column bins = ((v / (1 + v.abs()) + 1) * (kBins / 2)).max(0).min(kBins - 1);
    const double scale = get_relative_scale(chunk);
    for (Index i = 0; i < v.size(); ++i)
      result.cumulative[int(bins[i]) + 1] += scale * chunk.weights[i];
  }
  for (int k = 0; k <= kBins; ++k) {
    const double t = (2.0 * k / kBins - 1) * (1 - 1e-6);
    result.x[k] = centre + unit * t / (1 - std::abs(t));
    if (k) result.cumulative[k] += result.cumulative[k - 1];
  }
  return result;
}

Matrix ImportanceSample::resample(Index count) const {
  boost::random::splitmix64 random(0);
  Matrix draws = mixture_.safe_point.transpose().replicate(count, 1);
  Index taken = 0;
  const auto threshold = [&] { return (taken + std::ldexp(random() >> 11, -53)) / count; };
  double below = 0, next = threshold();
  for (const Chunk& chunk : chunks_) {
    const double scale = get_relative_scale(chunk) / total_;
    for (Index i = 0; i < chunk.weights.size(); ++i)
      for (below += scale * chunk.weights[i]; next < below && taken < count; next = threshold())
        draws.row(taken++) = chunk.points.row(i);
  }
  return draws;
}

}  // namespace rootn::posterior
