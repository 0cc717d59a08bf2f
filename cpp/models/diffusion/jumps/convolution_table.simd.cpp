// The sums of normal densities over windows of a grid.
//
// At the point j of a window, exp(-c (j - f)^2) = exp(-c j^2) exp(-c f^2) exp(2 c f)^j. The first
// factor is tabulated, so that a whole window needs only two exponentials.
#include "models/diffusion/jumps/convolution_table.hpp"

#include <numbers>

#include "simd/math.hpp"

namespace rootn::sde {
namespace {

using simd::kLanes, simd::Packet;

constexpr double kNormalizer = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
/// A window has this many points per standard deviation, which omits under 1e-9 of the mass, and
/// whole blocks of points. `kSpreadVariance` then needs two blocks.
constexpr double kPointsPerSd = 13.3;
constexpr Index kWindowBlock = 8, kSpreadWindow = 16;

/// The packet `first` times 1, ratio, ratio^2, ..., and the ratio between consecutive packets.
struct GeometricSequence {
  EIGEN_ALWAYS_INLINE GeometricSequence(double first, double ratio)
      : terms(simd::broadcast(first)) {
    for (int bit = 1; bit < kLanes; bit *= 2, ratio *= ratio) {
      const Packet has_bit = simd::make_packet([&](int lane) { return lane & bit ? 1.0 : 0.0; });
      terms *= has_bit * ratio + (1.0 - has_bit);
    }
    packet_ratio = ratio;
  }

  Packet terms;
  double packet_ratio;
};

/// What the rows with one variance share. Lengths are in spacings.
struct NormalWindow {
  NormalWindow(const NoiseLevel& level, double added_variance, std::vector<double>& buffer)
      : inverse_spacing(1 / level.spacing), point_count(level.values.rows()) {
    const double sd = std::sqrt(added_variance) * inverse_spacing;
    const double block_count = std::ceil(kPointsPerSd * sd / kWindowBlock);
    length = block_count * kWindowBlock < point_count ? kWindowBlock * Index(block_count) : 0;
    curvature = 0.5 / (sd * sd), origin = (point_count - length) / 2 + 1, center = length / 2 - 1;
    if (std::ssize(buffer) < length) buffer.resize(length);
    for (Index j = 0; j < length; j += kLanes) {
      const Packet offsets = simd::get_lane_indices() + (j - center);
      simd::store(&buffer[j], kNormalizer / sd * simd::exp(Packet(-curvature * offsets * offsets)));
    }
    shape = buffer.data();
  }

  /// Writes the densities at up to a packet of values x, under a weighted sum of columns.
  EIGEN_ALWAYS_INLINE void sum_products(const double* x, int count, const double* values,
                                        const double* weights, Index weight_count,
                                        double* densities) const {
    const Packet errors =
        count == kLanes ? simd::load(x)
                        : simd::make_packet([&](int lane) { return x[std::min(lane, count - 1)]; });
    const Packet positions = errors * inverse_spacing + origin, firsts = simd::floor(positions);
    const Packet f = positions - firsts, ratios = simd::exp(Packet(2 * curvature * f));
    const Packet factors = simd::exp(Packet(-curvature * f * (f + 2 * center)));
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane == count) break;
      Packet sum{};
      if (firsts[lane] >= 0 && firsts[lane] < point_count - length) {
        const double* window = values + Index(firsts[lane]);
        GeometricSequence powers(factors[lane], ratios[lane]);
        for (Index j = 0; j < length; j += kLanes, powers.terms *= powers.packet_ratio) {
          Packet mixture = weights[0] * simd::load(window + j);
          for (Index k = 1; k < weight_count; ++k)
            mixture += weights[k] * simd::load(window + k * point_count + j);
          sum += mixture * simd::load(shape + j) * powers.terms;
        }
      }
      densities[lane] = simd::reduce_sum(sum);
    }
  }

  double inverse_spacing, curvature, origin, center;
  Index point_count, length;
  const double* shape;
};

}  // namespace

Column spread_masses(const SizeMeasure& measure, const ConvolutionGrid& grid) {
  constexpr double kMinLogMass = -80;  // far below the rounding error of the transform
  constexpr double kCurvature = 0.5 / kSpreadVariance;
  // Consecutive nodes share one aligned window, whose sums stay in registers.
  constexpr Index kLength = kSpreadWindow + kWindowBlock, kMargin = kSpreadWindow / 2;
  constexpr int kPacketCount = kLength / kLanes;
  const Index count = grid.point_count, node_count = measure.sizes.size();
  const double inverse_spacing = 1 / grid.get_spacing();
  Column sums = Column::Zero(count + kLength);
  Packet window[kPacketCount] = {}, shape[kPacketCount];
  for (int k = 0; k < kPacketCount; ++k) {
    const Packet offsets = simd::get_lane_indices() + double(k * kLanes - kLength / 2);
    shape[k] = simd::exp(Packet(-kCurvature * offsets * offsets));
  }
  Index current_first = 0;
  const auto flush_window = [&] {
#pragma GCC unroll 12
    for (int k = 0; k < kPacketCount; ++k) {
      double* target = &sums[current_first + k * kLanes];
      simd::store(target, simd::load(target) + window[k] * shape[k]);
      window[k] = Packet{};
    }
  };
  for (Index begin = 0; begin < node_count; begin += kLanes) {
    const auto load_nodes = [&](const Column& column, double padding) {
      if (begin + kLanes <= node_count) return simd::load(&column[begin]);
      return simd::make_packet(
          [&](int i) { return begin + i < node_count ? column[begin + i] : padding; });
    };
    const Packet log_masses = load_nodes(measure.log_masses, -kInfinity);
    if (!simd::reduce_any(~(log_masses < kMinLogMass))) continue;
    const Packet positions =
        load_nodes(measure.sizes, 0) * inverse_spacing + double(count / 2 + kMargin);
    const Packet firsts =
        simd::floor(Packet((positions - (kMargin - 0.5)) / double(kWindowBlock))) *
        double(kWindowBlock);
    const Packet f = positions - firsts - double(kLength / 2);
    const Packet ratios = simd::exp(Packet(2 * kCurvature * f));
    const Packet factors = simd::exp(Packet(log_masses - kCurvature * f * (f + double(kLength))));
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      if (log_masses[lane] < kMinLogMass) continue;
      if (Index(firsts[lane]) != current_first) flush_window(), current_first = firsts[lane];
      GeometricSequence powers(factors[lane], ratios[lane]);
#pragma GCC unroll 12
      for (int k = 0; k < kPacketCount; ++k, powers.terms *= powers.packet_ratio)
        window[k] += powers.terms;
    }
  }
  flush_window();
  for (Index j = 0; j < kMargin; ++j) {  // the grid is periodic
    sums[count + j] += sums[j];
    sums[kMargin + j] += sums[count + kMargin + j];
  }
  return kNormalizer / std::sqrt(kSpreadVariance) * sums.segment(kMargin, count);
}

void NoiseLevel::evaluate(const double* x, Index count, double added_variance, Index first_column,
                          std::span<const double> weights, double* densities) const {
  thread_local std::vector<double> buffer;
  const NormalWindow window(*this, added_variance, buffer);
  for (Index i = 0; i < count; i += kLanes)
    window.sum_products(x + i, std::min<Index>(kLanes, count - i), &values(0, first_column),
                        weights.data(), weights.size(), densities + i);
}

}  // namespace rootn::sde
