#include "models/diffusion/jumps/convolution_contrast.hpp"

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "contrast/budgeted.hpp"
#include "contrast/finite_difference.hpp"
#include "models/diffusion/jumps/convolution.hpp"
#include "models/diffusion/numerical/numerical_contrast.hpp"
#include "optimize/bfgs.hpp"
#include "optimize/initial_points.hpp"
#include "optimize/newton.hpp"

namespace rootn::sde {
namespace {

/// Lengths are in standard errors.
struct DifferenceOptions {
  /// A forward step is first this fraction of its parameter. Outside the range of lengths it is
  /// rescaled, since rounding or curvature would spoil it.
  double relative_step = 1e-5, min_length = 1e-6, max_length = 1e-2, target_length = 1e-4;
  double max_rescaling = 1e4;
  int max_trials = 6;
  /// Of a central difference, whose second difference must be far above the tables' error.
  double central_length = 0.02;
  /// Below this the scores are collinear, so their principal axes give no usable steps.
  double min_eigenvalue = 1e-7;
  /// A central step may cover this fraction of the distance to a bound.
  double max_bound_fraction = 0.02;
};
constexpr DifferenceOptions kDifferenceOptions;

}  // namespace

/// Derivatives from `estimate_scores`. The scores' outer product stands for the Hessian.
class ConvolutionContrast::Approximation final : public DelegatingContrast {
 public:
  explicit Approximation(const ConvolutionContrast& source)
      : DelegatingContrast(source), source_(source) {}

  double estimate_evaluation_cost() const override { return source_.estimate_evaluation_cost(); }
  double compute_value(const Vector& theta) const override { return source_.compute_value(theta); }
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override {
    const Vector terms = source_.compute_terms(theta);
    const Matrix scores = source_.estimate_scores(theta, terms);
    gradient = scores.colwise().sum().transpose();
    hessian = -multiply(scores.transpose(), scores);
    return terms.sum();
  }

 private:
  const ConvolutionContrast& source_;
};

class ConvolutionContrast::LocalDifferences final : public NumericalContrast {
 public:
  LocalDifferences(const ConvolutionContrast& source, Stencil stencil)
      : NumericalContrast(source, std::move(stencil)), source_(source) {}

  double estimate_evaluation_cost() const override { return source_.estimate_evaluation_cost(); }
  double compute_value(const Vector& theta) const override { return source_.compute_value(theta); }
  Vector compute_terms(const Vector& theta) const override { return source_.compute_terms(theta); }

 private:
  Matrix compute_term_differences(const RowMatrix& points) const override {
    Matrix differences;
    for (Index j = 0; j < size(); ++j) {
      const Vector column = compute_terms(points.row(2 * j)) - compute_terms(points.row(2 * j + 1));
      if (!j) differences.resize(column.size(), size());
      differences.col(j) = column;
    }
    return differences;
  }

  const ConvolutionContrast& source_;
};

ConvolutionContrast::ConvolutionContrast(const Contrast& delegate, ConvolutionProgram program,
                                         ConvolutionData data, int refinement, Vector lower,
                                         Vector upper)
    : DelegatingContrast(delegate),
      program_(std::move(program)),
      data_(std::move(data)),
      refinement_(refinement),
      lower_(std::move(lower)),
      upper_(std::move(upper)) {}

double ConvolutionContrast::estimate_evaluation_cost() const {
  constexpr double kCostPerTable = 1e6, kCostPerEntry = 30;
  return kCostPerTable * data_.block_radii.size() +
         kCostPerEntry * data_.columns.rows() *
             (program_.rows.row_outputs.size() + 10 * program_.conditional.row_outputs.size());
}

Matrix ConvolutionContrast::estimate_scores(const Vector& theta, const Vector& terms) const {
  const DifferenceOptions& options = kDifferenceOptions;
  Matrix scores = Matrix::Constant(terms.size(), size(), kNaN);
  if (!std::isfinite(terms.sum())) return scores;
  parallel_for(size(), size() * estimate_evaluation_cost(), [&](Index j) {
    const double direction = upper_[j] - theta[j] < theta[j] - lower_[j] ? -1 : 1;
    double step = options.relative_step * (theta[j] ? std::abs(theta[j]) : 1);
    for (int trial = 0; trial < options.max_trials; ++trial) {
      Vector point = theta;
      point[j] = std::clamp(theta[j] + direction * step, lower_[j], upper_[j]);
      const Vector differences = compute_terms(point) - terms;
      scores.col(j) = differences / (point[j] - theta[j]);
      const double length = differences.norm();
      if (length > options.min_length && length < options.max_length) break;
      step *= std::isfinite(length)
                  ? std::min(options.target_length / length, options.max_rescaling)
                  : 1 / options.max_rescaling;
    }
  });
  return scores;
}

template <class Use>
auto ConvolutionContrast::differentiate(const Vector& theta, Use use) const {
  const DifferenceOptions& options = kDifferenceOptions;
  Vector gradient;
  Matrix hessian;
  Approximation(*this).compute_hessian(theta, gradient, hessian);
  const Vector units = (-hessian.diagonal()).cwiseSqrt().cwiseInverse();
  if (std::isfinite(units.sum())) {
    const auto [values, axes] = decompose_symmetric(scale_symmetric(-hessian, units));
    Stencil stencil{theta, Flags::Constant(size(), false), axes, axes.transpose()};
    bool is_inside = values[0] > options.min_eigenvalue;
    for (Index i = 0; i < size(); ++i)
      for (Index j = 0; j < size(); ++j) {
        const double factor = options.central_length * units[i] / std::sqrt(values[j]);
        stencil.steps(i, j) *= factor, stencil.inverse_steps(j, i) /= factor;
        const double room = std::min(theta[i] - lower_[i], upper_[i] - theta[i]);
        is_inside &= std::abs(stencil.steps(i, j)) < options.max_bound_fraction * room;
      }
    if (is_inside) return use(LocalDifferences(*this, std::move(stencil)));
  }
  const auto compute = [this](const Vector& point) { return compute_terms(point); };
  return use(FiniteDifferenceContrast(compute, lower_, upper_));
}

double ConvolutionContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  gradient = compute_scores(theta).colwise().sum().transpose();
  return compute_value(theta);
}

double ConvolutionContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                            Matrix& hessian) const {
  return differentiate(theta, [&](const Contrast& local) {
    return local.compute_hessian(theta, gradient, hessian);
  });
}

Matrix ConvolutionContrast::compute_scores(const Vector& theta) const {
  return differentiate(theta, [&](const Contrast& local) { return local.compute_scores(theta); });
}

std::optional<Optimum> ConvolutionContrast::maximize_directly(const FeasibleSet& feasible_set,
                                                              const Vector& start) const {
  if (!start.size()) return std::nullopt;
  const Vector point =
      start.hasNaN() ? generate_initial_point(*this, feasible_set, start, 0) : start;
  const Optimum approximate = maximize_bfgs(Approximation(*this), feasible_set, point, -kInfinity);
  return maximize_newton(BudgetedContrast(*this), feasible_set,
                         canonicalize(approximate.theta, feasible_set));
}

Vector ConvolutionContrast::compute_terms(const Vector& theta) const {
  check_interrupt();
  const Index row_count = data_.columns.rows(), block_count = data_.block_starts.size() - 1;
  const Index shared_count = theta.size() + data_.constants.size();
  Vector scalars = Vector::Zero(shared_count + data_.block_variables.cols() + 1);
  scalars.head(theta.size()) = theta;
  scalars.segment(theta.size(), data_.constants.size()) = data_.constants;
  Table table{{}, row_count};
  for (Index j = 0; j < data_.columns.cols(); ++j)
    table.columns.push_back(data_.columns.col(j).data());
  Matrix rows(row_count, program_.rows.row_outputs.size());
  evaluate_tape(program_.rows, scalars.data(), table, nullptr, rows.data(), row_count);

  Vector log_densities(row_count);
  parallel_for(block_count, estimate_evaluation_cost(), [&](Index index) {
    const Index begin = data_.block_starts[index], count = data_.block_starts[index + 1] - begin;
    ConvolutionBlock block{
        rows.middleRows(begin, count), program_.conditional, table, begin, program_.sizes, scalars,
        data_.block_radii.row(index),  refinement_};
    block.scalars.segment(shared_count, data_.block_variables.cols()) =
        data_.block_variables.row(index);
    log_densities.segment(begin, count) = compute_convolution(block);
  });
  if (!data_.term_indices.size()) return log_densities;
  Vector terms = Vector::Zero(data_.term_indices.maxCoeff() + 1);
  for (Index i = 0; i < row_count; ++i)
    terms[data_.term_indices[i]] += data_.weights[i] * log_densities[i];
  return terms;
}

}  // namespace rootn::sde
