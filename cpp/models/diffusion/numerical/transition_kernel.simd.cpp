#include "models/diffusion/numerical/transition_kernel.hpp"

#include "base/parallel.hpp"
#include "simd/math.hpp"

namespace rootn::sde {
namespace {

/// Vectors end with this many spare entries, so that a whole packet can be read at any node.
constexpr Index kSpareNodeCount = simd::kLanes;

/// A band is wider than the moves of interest by this many standard deviations, which covers the
/// intermediate points of the paths between their ends.
constexpr double kBandMargin = 4;
/// It has at least this many, since the probability beyond it is lost in every substep.
constexpr double kMinBandWidth = 10;

/// Entry (i, j) is exp(row_terms[i] + column_terms[j] - (z[j] - z[i])^2 / (2 variance)), or 0 if
/// that is NaN.
BandMatrix create_gaussian_matrix(const Vector& z, const Vector& row_terms,
                                  const Vector& column_terms, double variance, Index half_width) {
  BandMatrix matrix(z.size() - kSpareNodeCount, half_width);
  const double factor = -0.5 / variance, min_exponent = std::log(BandMatrix::kMinEntry);
  const simd::Packet zero{};
  for (Index i = 0; i < matrix.size(); ++i) {
    for (Index j = matrix.get_begin(i); j < matrix.get_end(i); j += simd::kLanes) {
      const simd::Packet distance = simd::load(&z[j]) - z[i];
      const simd::Packet exponent =
          (simd::load(&column_terms[j]) + row_terms[i]) + factor * distance * distance;
      const simd::Mask is_kept =
          (exponent > min_exponent) & (simd::get_lane_indices() < double(matrix.get_end(i) - j));
      simd::store(matrix.get_row(i) + j, is_kept ? simd::exp(is_kept ? exponent : zero) : zero);
    }
  }
  return matrix;
}

}  // namespace

TransitionKernel::TransitionKernel(const StateGrid& grid, const Vector& theta, bool is_smooth)
    : spacing_(grid.get_spacing()) {
  const Matrix values = grid.evaluate_nodes(theta), integrals = grid.integrate_to_nodes(theta);
  const Index size = grid.size();
  z_ = weights_ = A_ = V_ = squared_force_ = Vector::Zero(size + kSpareNodeCount);
  double max_weight = 0;
  for (Index i = 0; i < size; ++i) {
    const double scale_ratio = grid.get_scales()[i] / std::abs(values(i, 0));
    z_[i] = integrals(i, 0), weights_[i] = spacing_ * scale_ratio;
    A_[i] = integrals(i, 1) - std::log(std::abs(values(i, 0)) / grid.get_scales()[0]) / 2;
    V_[i] = values(i, 2), squared_force_[i] = is_smooth ? values(i, 3) : 0;
    if (grid.get_first_interior() <= i && i <= grid.get_last_interior())
      max_weight = std::max(max_weight, weights_[i]);
  }
  min_substep_ = 2 * std::pow(max_weight / kMaxSpacingRatio, 2);
  for (Index i = 1; !is_smooth && i + 1 < size; ++i) {
    const double left_drift = (A_[i] - A_[i - 1]) / (z_[i] - z_[i - 1]),
                 right_drift = (A_[i + 1] - A_[i]) / (z_[i + 1] - z_[i]);
    V_[i] = std::pow(left_drift + right_drift, 2) / 8 +
            (right_drift - left_drift) / (z_[i + 1] - z_[i - 1]);
  }
}

BandMatrix TransitionKernel::compute_probabilities(double step, int squaring_count,
                                                   Index half_width) const {
  const double substep = std::ldexp(step, -squaring_count), variance = substep / 2;
  const double sd = std::sqrt(step) / spacing_;  // in nodes
  // Displacements grow at least as fast as the square root of time.
  const auto get_half_width = [&](double duration) {
    const double full_width = std::max(half_width + kBandMargin * sd, kMinBandWidth * sd);
    return duration == step ? half_width : Index(full_width * std::sqrt(duration / step)) + 1;
  };
  Vector starts(z_.size()), midpoints(z_.size()), ends(z_.size());
  for (Index i = 0; i < z_.size(); ++i) {
    // The limit keeps a margin that is too coarse from creating probability.
    const double log_weight =
        std::log(std::min(weights_[i] / std::sqrt(variance), kMaxSpacingRatio) /
                 std::sqrt(2 * std::numbers::pi));
    starts[i] = -A_[i] - substep * V_[i] / 6;
    midpoints[i] =
        A_[i] + log_weight - substep * (V_[i] + substep * substep * squared_force_[i] / 48) * 2 / 3;
    ends[i] = A_[i] + log_weight - substep * V_[i] / 6;
  }
  const Index base_width = get_half_width(variance);
  BandMatrix matrix = create_gaussian_matrix(z_, starts, midpoints, variance, base_width)
                          .multiply(create_gaussian_matrix(z_, -A_, ends, variance, base_width),
                                    get_half_width(substep));
  for (int k = 1; k <= squaring_count; ++k) {
    check_interrupt();
    matrix = matrix.multiply(matrix, get_half_width(std::ldexp(substep, k)));
  }
  return matrix;
}

}  // namespace rootn::sde
