#include "models/diffusion/system/system_contrast.hpp"

#include <numbers>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "formula/table.hpp"
#include "models/diffusion/system/reverse_transition.hpp"
#include "numerics/array_math.hpp"

namespace rootn::sde {
namespace {

constexpr double kEvaluationsPerDirection = 6;

/// The distribution of the increments of one step.
struct StepDistribution {
  StepDistribution(const std::array<DualMatrix, 3>& coefficients, double step)
      : transition(coefficients[1], coefficients[2] * coefficients[2].transpose(), step),
        slopes((transition.F * coefficients[0]).transpose()) {
    // A smaller fraction of a state's variance, given the other states, is rounding error.
    constexpr double kMinPivot = 1e-14;
    const Cholesky cholesky(transition.S.value);
    factor = cholesky.get_factor() * (cholesky.get_min_pivot() > kMinPivot ? 1 : kNaN);
    precision.value = cholesky.compute_inverse();
    if (transition.S.tangent.size())
      precision.tangent = -transform_congruent(transition.S.tangent, precision.value);
  }

  DualMatrix compute_errors(const Matrix& responses, const DualMatrix& regressors) const {
    return DualMatrix{responses} - regressors * slopes;
  }

  ReverseTransition transition;
  DualMatrix slopes, precision;  // (F C)' and S^-1
  Matrix factor;                 // Cholesky's, of S
};

}  // namespace

SystemContrast::SystemContrast(const Contrast& delegate, SystemProgram program,
                               std::vector<StepGroup> groups, double offset)
    : DelegatingContrast(delegate),
      program_(std::move(program)),
      groups_(std::move(groups)),
      offset_(offset),
      state_count_(groups_[0].rows.cols() - program_.column_counts[0]) {
  const double m = state_count_, product_count = program_.column_counts[1] ? 40 : 6;
  constexpr double kCostPerProduct = 2000;
  for (const StepGroup& group : groups_) {
    row_count_ += group.rows.rows();
    evaluation_cost_ += product_count * (kCostPerProduct + 2 * m * m * m);
    evaluation_cost_ += 2 * m * group.reduced_rows.size();
  }
  offset_ -= row_count_ * m * std::log(2 * std::numbers::pi) / 2;
}

SystemContrast::Expansion SystemContrast::expand_entries(const Vector& theta,
                                                         bool with_derivatives) const {
  Expansion result{Vector(program_.positions.size()), {}, {}};
  evaluate_tape(program_.entries, theta.data(), {}, result.entries.data());
  if (!with_derivatives) return result;
  result.derivatives.resize(program_.derivative_indices.size());
  evaluate_tape(program_.derivatives, theta.data(), {}, result.derivatives.data());
  result.jacobian.setZero(result.entries.size(), size());
  for (Index k = 0; const auto [entry, i, j] : program_.derivative_indices) {
    if (j < 0) result.jacobian(entry, i) = result.derivatives[k];
    ++k;
  }
  return result;
}

SystemContrast::Coefficients SystemContrast::create_coefficients(const Expansion& expansion,
                                                                 Index direction) const {
  Coefficients result;
  for (int k = 0; k < 3; ++k)
    if (k != 1 || program_.column_counts[k])
      result[k].value.setZero(state_count_, program_.column_counts[k]);
  for (Index entry = 0; const auto [k, i, j] : program_.positions) {
    auto& [value, tangent] = result[k];
    value(i, j) = expansion.entries[entry];
    if (direction >= 0 && expansion.jacobian(entry, direction)) {
      if (!tangent.size()) tangent.setZero(value.rows(), value.cols());
      tangent(i, j) = expansion.jacobian(entry, direction);
    }
    ++entry;
  }
  return result;
}

double SystemContrast::evaluate(const Coefficients& coefficients,
                                DualMatrix* entry_gradient) const {
  const Index m = state_count_, entry_count = program_.positions.size();
  if (entry_gradient)
    *entry_gradient = {Matrix::Zero(entry_count, 1), Matrix::Zero(entry_count, 1)};
  double value = offset_;
  for (const StepGroup& group : groups_) {
    check_interrupt();
    const double n = group.rows.rows();
    const StepDistribution step(coefficients, group.step);
    const DualMatrix regressors{group.reduced_rows.rightCols(group.rows.cols() - m)};
    const DualMatrix errors = step.compute_errors(group.reduced_rows.leftCols(m), regressors);
    const DualMatrix weighted = errors * step.precision;
    value -=
        compute_dot_product(errors.value.data(), weighted.value.data(), errors.value.size()) / 2;
    for (Index i = 0; i < m; ++i) value -= n * std::log(step.factor(i, i));
    if (!entry_gradient) continue;

    const DualMatrix transposed = weighted.transpose(), slopes_bar = transposed * regressors;
    const auto [J_bar, Q_bar] =
        step.transition.pull_back(slopes_bar * coefficients[0].transpose(),
                                  0.5 * (transposed * weighted - n * step.precision));
    const Coefficients derivatives{step.transition.F.transpose() * slopes_bar, J_bar,
                                   2 * (Q_bar * coefficients[2])};
    for (Index entry = 0; const auto [k, i, j] : program_.positions) {
      entry_gradient->value(entry) += derivatives[k].value(i, j);
      if (derivatives[k].tangent.size())
        entry_gradient->tangent(entry) += derivatives[k].tangent(i, j);
      ++entry;
    }
  }
  return value;
}

double SystemContrast::compute_value(const Vector& theta) const {
  return evaluate(create_coefficients(expand_entries(theta, false)), nullptr);
}

double SystemContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  const Expansion expansion = expand_entries(theta, true);
  DualMatrix entry_gradient;
  const double value = evaluate(create_coefficients(expansion), &entry_gradient);
  gradient = multiply_transposed(expansion.jacobian, entry_gradient.value);
  return value;
}

double SystemContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                       Matrix& hessian) const {
  const Expansion expansion = expand_entries(theta, true);
  DualMatrix entry_gradient;
  const double value = evaluate(create_coefficients(expansion), &entry_gradient);
  gradient = multiply_transposed(expansion.jacobian, entry_gradient.value);
  hessian.resize(size(), size());
  parallel_for(size(), kEvaluationsPerDirection * evaluation_cost_ * size(), [&](Index j) {
    DualMatrix column;
    evaluate(create_coefficients(expansion, j), &column);
    hessian.col(j) = multiply_transposed(expansion.jacobian, column.tangent);
  });
  for (Index k = 0; const auto [entry, i, j] : program_.derivative_indices) {
    if (j >= 0) hessian(i, j) += entry_gradient.value(entry) * expansion.derivatives[k];
    ++k;
  }
  for (Index i = 0; i < size(); ++i)
    for (Index j = 0; j < i; ++j) hessian(j, i) = hessian(i, j);
  return value;
}

Matrix SystemContrast::compute_scores(const Vector& theta) const {
  const Index m = state_count_;
  const Expansion expansion = expand_entries(theta, true);
  Matrix scores(row_count_, size());
  for (const StepGroup& group : groups_) {
    const DualMatrix regressors{group.rows.rightCols(group.rows.cols() - m)};
    const StepDistribution step(create_coefficients(expansion), group.step);
    const Matrix weighted =
        (step.compute_errors(group.rows.leftCols(m), regressors) * step.precision).value;
    const double cost = size() * (evaluation_cost_ / groups_.size() + 2.0 * m * group.rows.size());
    parallel_for(size(), cost, [&](Index j) {
      // With w = S^-1 e, a row's score is w' (d(F C) f + dS w / 2) - tr(S^-1 dS) / 2.
      const StepDistribution moved(create_coefficients(expansion, j), group.step);
      Matrix change = Matrix::Zero(weighted.rows(), m);
      double trace = 0;
      if (moved.slopes.tangent.size()) change = multiply(regressors.value, moved.slopes.tangent);
      if (const Matrix& dS = moved.transition.S.tangent; dS.size()) {
        change += multiply(weighted, dS / 2);
        trace = compute_dot_product(dS.data(), step.precision.value.data(), dS.size());
      }
      Vector column = Vector::Constant(weighted.rows(), -trace / 2);
      for (Index i = 0; i < m; ++i) column += weighted.col(i).cwiseProduct(change.col(i));
      for (Index row = 0; row < column.size(); ++row) scores(group.indices[row], j) = column[row];
    });
  }
  return scores;
}

Matrix SystemContrast::compute_score_variance(const Vector& theta) const {
  const Matrix scores = compute_scores(theta);
  return multiply(scores.transpose(), scores);
}

Matrix SystemContrast::compute_residuals(const Vector& theta) const {
  const Index m = state_count_;
  const Coefficients coefficients = create_coefficients(expand_entries(theta, false));
  Matrix residuals(row_count_, m);
  for (const StepGroup& group : groups_) {
    const StepDistribution step(coefficients, group.step);
    const DualMatrix errors =
        step.compute_errors(group.rows.leftCols(m), {group.rows.rightCols(group.rows.cols() - m)});
    const Matrix whitened = whiten_rows(errors.value, Vector::Zero(m), step.factor);
    for (Index row = 0; row < whitened.rows(); ++row)
      residuals.row(group.indices[row]) = whitened.row(row);
  }
  return residuals;
}

}  // namespace rootn::sde
