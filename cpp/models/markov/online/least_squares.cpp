#include "models/markov/online/least_squares.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kMinGaussNewtonRows =
    50'000;                     // rows, from which the expected curvature is as good as the true
constexpr double kStep = 1e-5;  // of a difference, in standard errors

}  // namespace

LeastSquaresContrast::LeastSquaresContrast(std::shared_ptr<const Chain> chain,
                                           std::shared_ptr<const Term> arrivals,
                                           std::shared_ptr<const Term> means, Matrix y,
                                           Vector pilot, FeasibleSet feasible_set)
    : chain_(std::move(chain)),
      arrivals_(std::move(arrivals)),
      means_(std::move(means)),
      y_(std::move(y)),
      pilot_(std::move(pilot)),
      precisions_(Vector::Ones(y_.cols())),
      feasible_set_(std::move(feasible_set)) {
  const Vector seen = (y_.array() == y_.array()).colwise().count().cast<double>();
  precisions_ = (seen.array() / pass(pilot_, Outer::none).squares.array()).sqrt();
}

double LeastSquaresContrast::estimate_evaluation_cost() const {
  return 200.0 * chain_->rows() * chain_->entries.size();
}

double LeastSquaresContrast::compute_value(const Vector& theta) const {
  return -pass(theta, Outer::none).squares.sum() / 2;
}

double LeastSquaresContrast::compute_gradient(const Vector& theta, Vector& gradient) const {
  const Sums sums = pass(theta, Outer::none);
  gradient = sums.gradient;
  return -sums.squares.sum() / 2;
}

/// The Gauss-Newton curvature; on short data, differences of the exact gradient.
double LeastSquaresContrast::compute_hessian(const Vector& theta, Vector& gradient,
                                             Matrix& hessian) const {
  const Sums sums = pass(theta, Outer::derivatives);
  gradient = sums.gradient, hessian = -sums.outer;
  for (Index q = 0; q < size() && y_.rows() < kMinGaussNewtonRows; ++q) {
    const double step = kStep / std::sqrt(sums.outer(q, q));
    for (const double h : {step, -step}) {
      const Vector moved = theta + h * Vector::Unit(size(), q);
      if (!std::isfinite(h) || moved[q] == theta[q] || !feasible_set_.contains(moved)) continue;
      const Vector change = (pass(moved, Outer::none).gradient - gradient) / (moved[q] - theta[q]);
      if (change.allFinite()) hessian.col(q) = change;
      break;
    }
  }
  hessian = ((hessian + hessian.transpose()) / 2).eval();
  return -sums.squares.sum() / 2;
}

Matrix LeastSquaresContrast::compute_score_variance(const Vector& theta) const {
  return pass(theta, Outer::scores).outer;
}

}  // namespace rootn::hmm
