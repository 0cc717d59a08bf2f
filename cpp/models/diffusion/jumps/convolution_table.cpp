#include "models/diffusion/jumps/convolution_table.hpp"

#include <numbers>

#include "numerics/fourier.hpp"

namespace rootn::sde {
namespace {

struct TableOptions {
  /// Leaves room for a row's window on either side of the data.
  Index min_point_count = 128;
  /// The transform is multiplied by exp(-strength (frequency / Nyquist's)^(2^squarings)), which
  /// removes aliases. Without noise to damp its ripples, the filter must fall more gradually.
  double filter_strength = 36;
  int sharp_filter_squarings = 5, gradual_filter_squarings = 3;
  /// Below this expected count, expm1 keeps the relative accuracy and cannot overflow.
  double max_small_count = 30;
};
constexpr TableOptions kTableOptions;

/// In radians per spacing, from 0 to just below pi.
Column get_frequencies(Index point_count) {
  Column frequencies(point_count / 2);
  for (Index j = 0; j < frequencies.size(); ++j)
    frequencies[j] = 2 * std::numbers::pi * j / point_count;
  return frequencies;
}

/// Moves the origin between the first point of the grid and its middle.
void alternate_signs(Column& spectrum) {
  for (Index j = 1; j < spectrum.size(); j += 2) spectrum[j] = -spectrum[j];
}

}  // namespace

ConvolutionGrid ConvolutionGrid::create(double half_width, double variance, double points_per_sd,
                                        Index max_point_count) {
  const double required_count = 2 * half_width * points_per_sd / std::sqrt(variance);
  Index count = kTableOptions.min_point_count;
  while (count < required_count && count < max_point_count) count *= 2;
  return {half_width, points_per_sd, count, count >= required_count};
}

ConvolutionTable::ConvolutionTable(const SizeMeasure& measure, ConvolutionGrid grid,
                                   double min_variance, Index max_jump_count, double expected_count)
    : grid_(grid), min_variance_(min_variance), is_summed_(!std::isnan(expected_count)) {
  const TableOptions& options = kTableOptions;
  column_count_ = is_summed_ ? 1 : max_jump_count;
  Column real = spread_masses(measure, grid), imaginary = Column::Zero(grid.point_count);
  transform_fourier(real, imaginary);

  const Column frequencies = get_frequencies(grid.point_count);
  Column filter = frequencies * std::numbers::inv_pi;
  for (int i = grid.resolves_noise ? options.sharp_filter_squarings
                                   : options.gradual_filter_squarings;
       i > 0; --i)
    filter *= filter;
  Column factors =
      compute_exp(kSpreadVariance / 2 * frequencies.square() - options.filter_strength * filter);
  alternate_signs(factors);
  real_ = real.head(factors.size()) * factors;
  imaginary_ = imaginary.head(factors.size()) * factors;
  if (!is_summed_) return;

  // exp(count (phi - 1)) - exp(-count), without cancellation where count phi is small.
  const double atom = std::exp(-expected_count);
  const Column excess = expected_count < options.max_small_count
                            ? Column(atom * compute_expm1(expected_count * real_))
                            : Column(compute_exp(expected_count * (real_ - 1)) - atom);
  const Column half_angles = expected_count / 2 * imaginary_, sines = compute_sin(half_angles);
  const Column chords = 2 * (excess + atom) * sines;
  real_ = excess - chords * sines;
  imaginary_ = chords * compute_cos(half_angles);
}

const NoiseLevel& ConvolutionTable::get_level(double variance) {
  const int octave = std::max(0, std::ilogb(variance / min_variance_));
  auto level = levels_.find(octave);
  if (level == levels_.end())
    level = levels_.emplace(octave, create_level(std::ldexp(min_variance_, octave))).first;
  return level->second;
}

void ConvolutionTable::evaluate_rows(const double* x, const double* variances,
                                     const double* expected_counts, Index row_count,
                                     double* densities, double* peaks) {
  std::vector<double> weights(column_count_, 1);
  for (Index begin = 0, end = 0; begin < row_count; begin = end) {
    const double variance = variances[begin], expected_count = expected_counts[begin];
    while (end < row_count && variances[end] == variance && expected_counts[end] == expected_count)
      ++end;
    const NoiseLevel& level = get_level(variance);
    double peak = 0, probability = is_summed_ ? 1 : std::exp(-expected_count);
    for (Index k = 0; k < column_count_; ++k) {
      if (!is_summed_) weights[k] = probability *= expected_count / (k + 1);
      peak += weights[k] * level.peaks[k];
    }
    level.evaluate(x + begin, end - begin, variance - level.variance, 0, weights,
                   densities + begin);
    std::fill(peaks + begin, peaks + end, peak);
  }
}

NoiseLevel ConvolutionTable::create_level(double variance) const {
  const ConvolutionGrid grid =
      ConvolutionGrid::create(grid_.half_width, variance, grid_.points_per_sd, grid_.point_count);
  const Index count = grid.point_count, half = count / 2;
  const double spacing = grid.get_spacing(), squared_spacing = spacing * spacing;
  NoiseLevel level{spacing, variance - kSpreadVariance * squared_spacing,
                   Matrix(count, column_count_), Vector(column_count_)};
  Column power_real =
      compute_exp(-level.variance / squared_spacing / 2 * get_frequencies(count).square()) /
      grid.half_width;
  alternate_signs(power_real);
  power_real[0] /= 2;  // every other frequency also stands for its negative
  Column power_imaginary = Column::Zero(half), real(count), imaginary(count);
  for (Index k = 0; k < column_count_; ++k) {
    for (Index j = 0; j < half; ++j) {
      real[j] = power_real[j] * real_[j] - power_imaginary[j] * imaginary_[j];
      imaginary[j] = power_real[j] * imaginary_[j] + power_imaginary[j] * real_[j];
      power_real[j] = real[j], power_imaginary[j] = imaginary[j];
      real[half + j] = imaginary[half + j] = 0;
    }
    transform_fourier(imaginary, real);
    level.values.col(k) = real;
    level.peaks[k] = real.maxCoeff();
  }
  return level;
}

}  // namespace rootn::sde
