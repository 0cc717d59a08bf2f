#include "models/diffusion/jumps/convolution.hpp"

#include <numbers>

#include "base/parallel.hpp"
#include "models/diffusion/jumps/convolution_table.hpp"

namespace rootn::sde {
namespace {

struct ConvolutionOptions {
  /// The noise then damps the aliases to 1e-9.
  double points_per_sd = 2.5;
  /// Bounds the work where the noise is far smaller than the jumps. An outlier needs fewer points,
  /// since the density is smooth there. Integer sizes always need the noise resolved.
  Index max_point_count = 1 << 12, max_outlier_point_count = 1 << 11,
        max_lattice_point_count = 1 << 19;
  /// These are in radii. A row feels a larger jump only if another one nearly cancels it.
  double half_width = 3, max_row_distance = 1.5;
  /// Tilting moves a heavy tail's mass to the largest size, so its sums need room before they wrap.
  double tilted_half_width = 8, tilted_size_limit = 2;
  /// A grid that does not resolve the noise serves only the rows beyond this distance.
  double min_unresolved_distance = 0.25;
  /// In standard deviations of the noise, so that every row's window is within the grid.
  double min_radius = 6;
  /// A density under this fraction of its table's peak has lost half of its digits, so it is
  /// computed again after tilting. Under the second fraction it has none.
  double min_relative_density = 1e-8, relative_rounding_error = 1e-16;
  /// Only parameters far from any estimate need more. The remaining rows keep their rounding error.
  int max_tilt_count = 32;
  /// Larger counts are omitted once their probability is under this.
  double min_count_probability = 1e-14;
  /// exp(-count) must not underflow. A table that sums over the counts has no such limit.
  double max_expected_count = 600;
  /// With several states, a smaller term is below the tables' own error.
  double min_relative_term = 1e-10;
  /// In standard deviations; it omits under 1e-10 of the mass.
  double shared_noise_radius = 6.5;
  /// Rows are processed in chunks that stay in the cache.
  Index chunk_size = 1024;
};
constexpr ConvolutionOptions kConvolutionOptions;
constexpr double kTwoPi = 2 * std::numbers::pi;

Index find_max_jump_count(double expected_count) {
  Index count = 1;
  for (double probability = expected_count * std::exp(-expected_count);
       count < expected_count || probability > kConvolutionOptions.min_count_probability;)
    probability *= expected_count / ++count;
  return count;
}

ConvolutionGrid create_grid(const ConvolutionBlock& block, const SizeProgram& size,
                            double half_width, double variance, Index max_point_count) {
  const ConvolutionOptions& options = kConvolutionOptions;
  const int factor = block.refinement;
  return ConvolutionGrid::create(
      factor * half_width, variance, factor * options.points_per_sd,
      factor * factor *
          (size.is_discrete ? options.max_lattice_point_count : factor * max_point_count));
}

/// The columns of a model with one state.
struct ScalarRows {
  Eigen::Ref<const Column> errors, variances, expected_counts;
};

/// Writes each row's log-density, and whether it is accurate.
void evaluate_scalar_rows(const ScalarRows& rows, const SizeMeasure& measure,
                          const ConvolutionGrid& grid, Column& log_densities, Flags& is_accurate) {
  const ConvolutionOptions& options = kConvolutionOptions;
  const Index row_count = rows.errors.size();
  const double max_count = rows.expected_counts.maxCoeff();
  const bool is_summed = rows.expected_counts.minCoeff() == max_count;
  log_densities.setConstant(row_count, kNaN), is_accurate.setConstant(row_count, true);
  if (!(max_count < (is_summed ? kInfinity : options.max_expected_count))) return;
  ConvolutionTable table(measure, grid, rows.variances.minCoeff(),
                         is_summed ? 1 : find_max_jump_count(max_count),
                         is_summed ? max_count : kNaN);
  for (Index begin = 0; begin < row_count; begin += options.chunk_size) {
    const Index count = std::min(options.chunk_size, row_count - begin);
    const double *errors = rows.errors.data() + begin, *variances = rows.variances.data() + begin;
    const double* expected_counts = rows.expected_counts.data() + begin;
    Column densities(count), peaks(count), exponents(count);
    table.evaluate_rows(errors, variances, expected_counts, count, densities.data(), peaks.data());
    const Column log_variances = compute_log(kTwoPi * Column::Map(variances, count));
    for (Index i = 0; i < count; ++i)
      exponents[i] =
          -expected_counts[i] - (errors[i] * errors[i] / variances[i] + log_variances[i]) / 2;
    densities += compute_exp(exponents);
    is_accurate.segment(begin, count) = !(densities < options.min_relative_density * peaks);
    for (Index i = 0; i < count; ++i)
      densities[i] = std::max(densities[i], options.relative_rounding_error * peaks[i]);
    const Column logs = compute_log(std::move(densities));
    for (Index i = 0; i < count; ++i) log_densities[begin + i] = std::max(logs[i], exponents[i]);
  }
}

/// Recomputes the pending rows under the exponential tilt that centres the density on the farthest
/// one. Removes that row from `pending`, and all others that are now accurate.
void evaluate_tail_rows(const ConvolutionBlock& block, double min_radius,
                        std::vector<Index>& pending, Column& log_densities) {
  const ConvolutionOptions& options = kConvolutionOptions;
  const Index count = pending.size();
  Column errors(count), variances(count), expected_counts(count);
  Index target = 0;
  for (Index i = 0; i < count; ++i) {
    errors[i] = block.rows(pending[i], 1), variances[i] = block.rows(pending[i], 2);
    expected_counts[i] = block.rows(pending[i], 0);
    if (std::abs(errors[i]) > std::abs(errors[target])) target = i;
  }
  const double radius = std::max(min_radius, std::abs(errors[target]));
  const ConvolutionGrid grid =
      create_grid(block, block.sizes[0], options.tilted_half_width * radius, variances.minCoeff(),
                  radius > min_radius ? options.max_outlier_point_count : options.max_point_count);
  SizeMeasure measure =
      discretize_sizes(block.sizes[0], block.scalars,
                       block.refinement * options.tilted_size_limit * radius, grid.get_spacing());
  const double tilt =
      find_saddlepoint(measure, errors[target], variances[target], expected_counts[target]);
  const Column tilted_counts =
      compute_exp(compute_log(expected_counts) + tilt_measure(measure, tilt));
  const Column tilted_errors = errors - tilt * variances;
  Column tilted;
  Flags is_accurate;
  evaluate_scalar_rows({tilted_errors, variances, tilted_counts}, measure, grid, tilted,
                       is_accurate);

  std::vector<Index> remaining;
  for (Index i = 0; i < count; ++i) {
    const bool is_resolved = grid.resolves_noise || radius == min_radius ||
                             std::abs(errors[i]) > options.min_unresolved_distance * radius;
    const bool is_inside = std::abs(tilted_errors[i]) < grid.half_width / 2;
    if (i == target || (is_accurate[i] && is_resolved && is_inside))
      log_densities[pending[i]] = tilted[i] + tilted_counts[i] - expected_counts[i] -
                                  tilt * (errors[i] + tilted_errors[i]) / 2;
    else
      remaining.push_back(pending[i]);
  }
  pending = std::move(remaining);
}

Column compute_scalar_convolution(const ConvolutionBlock& block) {
  const ConvolutionOptions& options = kConvolutionOptions;
  const Index count = block.rows.rows();
  const auto get_column = [&](Index j) { return Column::Map(block.rows.col(j).data(), count); };
  const ScalarRows rows{get_column(1), get_column(2), get_column(0)};
  const double min_variance = rows.variances.minCoeff();
  if (!(min_variance > 0 && rows.expected_counts.minCoeff() >= 0))
    return Column::Constant(count, kNaN);
  const double radius =
      std::max(block.radii[0], options.min_radius * std::sqrt(rows.variances.maxCoeff()));
  const ConvolutionGrid grid = create_grid(block, block.sizes[0], options.half_width * radius,
                                           min_variance, options.max_point_count);
  Column log_densities;
  Flags is_accurate;
  evaluate_scalar_rows(
      rows, discretize_sizes(block.sizes[0], block.scalars, grid.half_width, grid.get_spacing()),
      grid, log_densities, is_accurate);

  std::vector<Index> pending;
  for (Index i = 0; i < count; ++i)
    if (!is_accurate[i] || std::abs(rows.errors[i]) > options.max_row_distance * radius)
      pending.push_back(i);
  for (int tilt = 0; tilt < options.max_tilt_count && !pending.empty(); ++tilt) {
    check_interrupt();
    evaluate_tail_rows(block, radius, pending, log_densities);
  }
  return log_densities;
}

/// The density of several states, as a sum over the number of jumps.
class VectorConvolution {
 public:
  explicit VectorConvolution(const ConvolutionBlock& block)
      : block_(block),
        q_(block.sizes.size()),
        moments_(q_ + get_packed_index(q_, 0), q_ + 1),
        levels_(q_) {}

  Column compute_log_densities() {
    const ConvolutionOptions& options = kConvolutionOptions;
    const auto& rows = block_.rows;
    const auto get_column = [&](int group, int c) { return rows.col(1 + group * q_ + c); };
    Column log_densities = Column::Constant(rows.rows(), kNaN);
    const double max_count = rows.col(0).maxCoeff();
    if (!(rows.col(0).minCoeff() >= 0 && max_count < options.max_expected_count))
      return log_densities;
    // Normal sizes need no table, so an outlier can have any number of jumps.
    max_jump_count_ = find_max_jump_count(q_ ? max_count : options.max_expected_count);
    for (int c = 0; c < q_; ++c) {
      const double min_variance = get_column(2, c).minCoeff();
      if (!(min_variance > 0)) return log_densities;
      const double radius = std::max(
          {block_.radii[c], get_column(0, c).cwiseAbs().maxCoeff() / options.max_row_distance,
           options.min_radius * std::sqrt(get_column(1, c).maxCoeff())});
      const SizeProgram& size = block_.sizes[c];
      const ConvolutionGrid grid = create_grid(block_, size, options.half_width * radius,
                                               min_variance, options.max_point_count);
      tables_.emplace_back(
          discretize_sizes(size, block_.scalars, grid.half_width, grid.get_spacing()), grid,
          min_variance, max_jump_count_);
    }
    Evaluator evaluator(block_.conditional, block_.scalars.data());
    for (Index begin = 0; begin < rows.rows(); begin += evaluator.get_block_size()) {
      check_interrupt();
      const Index count = std::min<Index>(evaluator.get_block_size(), rows.rows() - begin);
      log_densities.segment(begin, count) = sum_over_counts(evaluator, begin, count);
    }
    return log_densities;
  }

 private:
  static int get_packed_index(int i, int j) { return i * (i + 1) / 2 + j; }

  /// Stage c has the errors and their covariance, given the states before c.
  double& get_error(int stage, int i) { return moments_(i, stage); }
  double& get_covariance(int stage, int i, int j) {
    return moments_(q_ + get_packed_index(i, j), stage);
  }

  Column sum_over_counts(Evaluator& evaluator, Index begin, Index count) {
    const ConvolutionOptions& options = kConvolutionOptions;
    const double max_count = block_.rows.col(0).segment(begin, count).maxCoeff();
    const Index min_jump_count = q_ ? find_max_jump_count(max_count) : std::ceil(max_count);
    Vector scalars = block_.scalars;
    // The sums are in units of exp(scales).
    Column scales = Column::Constant(count, std::numeric_limits<double>::lowest());
    Column sums = Column::Zero(count);
    for (Index k = 0; k <= max_jump_count_; ++k) {
      scalars[scalars.size() - 1] = k;
      evaluator.set_inputs(scalars.data());
      evaluator.run_block(block_.columns.columns.data(), block_.first_row + begin, count);
      const Column exponents = Column::Map(evaluator.get_row_output(0), count);
      const Column next_scales = scales.max(exponents);
      Column terms = compute_exp(exponents - next_scales);
      sums *= compute_exp(scales - next_scales), scales = next_scales;
      for (Index i = 0; q_ && i < count; ++i)
        if (terms[i] * load_row(evaluator, begin + i, i, k) < options.min_relative_term * sums[i])
          terms[i] = 0;
        else
          terms[i] *= compute_tabulated_density(0, k);
      sums += terms;
      // With normal sizes alone, the terms are log-concave in k.
      if (k >= min_jump_count && !(terms > options.min_relative_term * sums).any()) break;
    }
    return scales + compute_log(sums);
  }

  /// Fills stage 0 for one row and k jumps. Returns an upper bound on the tabulated density.
  double load_row(const Evaluator& evaluator, Index row, Index lane, Index k) {
    for (int j = 0; j < moments_.rows(); ++j)
      moments_(j, 0) = evaluator.get_row_output(1 + j)[lane];
    double bound = k ? 1 : kInfinity;
    for (int c = 0; k && c < q_; ++c) {
      levels_[c] = &tables_[c].get_level(block_.rows(row, 1 + 2 * q_ + c));
      get_covariance(0, c, c) -= levels_[c]->variance;
      bound *= levels_[c]->peaks[k - 1];
    }
    return bound;
  }

  /// Fills stage c + 1, given this value of the noise of state c.
  void condition_on(int c, double noise) {
    for (int i = c + 1; i < q_; ++i) {
      const double slope = get_covariance(c, i, c) / get_covariance(c, c, c);
      get_error(c + 1, i) = get_error(c, i) - slope * noise;
      for (int j = c + 1; j <= i; ++j)
        get_covariance(c + 1, i, j) = get_covariance(c, i, j) - slope * get_covariance(c, j, c);
    }
  }

  /// The density of the tabulated states from c on, with k jumps.
  double compute_tabulated_density(int c, Index k) {
    if (c == q_) return 1;
    const double error = get_error(c, c), variance = get_covariance(c, c, c);
    bool is_correlated = false;
    for (int i = c + 1; i < q_; ++i) is_correlated |= get_covariance(c, i, c) != 0;
    if (k && is_correlated) return integrate_shared_noise(c, k);
    double density;
    if (k) {
      levels_[c]->evaluate(&error, 1, variance, k - 1, kUnitWeight, &density);
      density =
          std::max(density, kConvolutionOptions.relative_rounding_error * levels_[c]->peaks[k - 1]);
    } else {
      density = std::exp(-error * error / variance / 2) / std::sqrt(kTwoPi * variance);
    }
    condition_on(c, error);
    return density * compute_tabulated_density(c + 1, k);
  }

  /// Sums over the grid of state c, for the last two states.
  double integrate_shared_noise(int c, Index k) {
    const NoiseLevel& level = *levels_[c];
    const double error = get_error(c, c), variance = get_covariance(c, c, c);
    const double radius = kConvolutionOptions.shared_noise_radius * std::sqrt(variance);
    const auto find_index = [&](double x) {
      const double point_count = level.values.rows();
      return Index(std::clamp(x / level.spacing + point_count / 2, 0.0, point_count));
    };
    const Index first = find_index(error - radius), count = find_index(error + radius) - first;
    Column noises(count), densities(count);
    for (Index j = 0; j < count; ++j) noises[j] = error - level.get_point(first + j);
    condition_on(c, 0);
    const Column errors = get_error(c, c + 1) - get_covariance(c, c + 1, c) / variance * noises;
    levels_[c + 1]->evaluate(errors.data(), count, get_covariance(c + 1, c + 1, c + 1), k - 1,
                             kUnitWeight, densities.data());
    densities *= compute_exp(-0.5 / variance * noises.square());
    const double sum =
        compute_dot_product(densities.data(), level.values.col(k - 1).data() + first, count);
    return std::max(0.0, sum * level.spacing / std::sqrt(kTwoPi * variance));
  }

  static constexpr double kUnitWeight[] = {1};

  const ConvolutionBlock& block_;
  int q_;
  Index max_jump_count_ = 0;
  Matrix moments_;  // one column for each stage
  std::vector<ConvolutionTable> tables_;
  std::vector<const NoiseLevel*> levels_;  // of the current row
};

}  // namespace

Column compute_convolution(const ConvolutionBlock& block) {
  if (!std::isfinite(block.rows.sum())) return Column::Constant(block.rows.rows(), kNaN);
  return block.conditional.row_outputs.empty() ? compute_scalar_convolution(block)
                                               : VectorConvolution(block).compute_log_densities();
}

}  // namespace rootn::sde
