// The density of a sum of jumps plus normal noise, by Fourier transforms on a periodic grid.
//
// Each quadrature node of the size distribution is spread over the grid as a narrow normal density,
// whose transform is then divided out. That gives the characteristic function even where the
// density has a pole or a discontinuity. The inverse transform includes most of the noise. The rest
// is applied to each row by the trapezoidal rule, which also interpolates between the grid's
// points.
#pragma once

#include <map>
#include <span>

#include "models/diffusion/jumps/size_measure.hpp"

namespace rootn::sde {

/// The variance of the narrow normal densities, in squared spacings. The trapezoidal rule's error
/// is then under 1e-9.
inline constexpr double kSpreadVariance = 1.44;

struct ConvolutionGrid {
  /// The fewest points, a power of two, that resolve noise of this variance.
  static ConvolutionGrid create(double half_width, double variance, double points_per_sd,
                                Index max_point_count);

  double get_spacing() const { return 2 * half_width / point_count; }

  double half_width, points_per_sd;
  Index point_count;
  bool resolves_noise;  // if not, the table is accurate only where the density is smooth
};

/// The densities of sums of jumps plus noise of one variance, at the points of a grid.
struct NoiseLevel {
  /// Adds more noise to a weighted sum of consecutive columns, and evaluates that at each x.
  void evaluate(const double* x, Index count, double added_variance, Index first_column,
                std::span<const double> weights, double* densities) const;

  double get_point(Index index) const { return (index - values.rows() / 2) * spacing; }

  double spacing, variance;
  Matrix values;  // (points, columns)
  Vector peaks;   // the maximum of each column, to which its rounding error is proportional
};

class ConvolutionTable {
 public:
  /// Column k - 1 is the density with k jumps. If `expected_count` is not NaN, there is one column
  /// instead: their sum with Poisson weights. No row has a variance under `min_variance`.
  ConvolutionTable(const SizeMeasure& measure, ConvolutionGrid grid, double min_variance,
                   Index max_jump_count, double expected_count = kNaN);

  /// The level whose variance is the nearest below this one. Their ratio is under about 2.
  const NoiseLevel& get_level(double variance);

  /// For each row, the density with at least one jump, and the scale of its rounding error.
  /// No input may be NaN.
  void evaluate_rows(const double* x, const double* variances, const double* expected_counts,
                     Index row_count, double* densities, double* peaks);

 private:
  NoiseLevel create_level(double variance) const;

  ConvolutionGrid grid_;
  double min_variance_;
  Index column_count_;
  bool is_summed_;
  Column real_, imaginary_;  // the first column's transform, at the non-negative frequencies
  std::map<int, NoiseLevel> levels_;
};

/// The sum of the masses' narrow normal densities at each point, times the spacing.
Column spread_masses(const SizeMeasure& measure, const ConvolutionGrid& grid);

}  // namespace rootn::sde
