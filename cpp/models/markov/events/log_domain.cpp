// The likelihood where one state's chance of surviving a gap underflows beside another's.
#include "base/parallel.hpp"
#include "models/markov/events/process.hpp"
#include "numerics/exponential_table.hpp"
#include "numerics/matrix_exponential.hpp"

namespace rootn::hmm {
namespace {

constexpr double kMaxLogRange = 250;  // in logarithms

/// The product of two matrices of logarithms.
Matrix log_product(const Matrix& X, const Matrix& Y) {
  return Matrix::NullaryExpr(X.rows(), Y.cols(), [&](Index i, Index j) {
    double maximum = -kInfinity, sum = 0;
    for (Index k = 0; k < X.cols(); ++k) maximum = std::max(maximum, X(i, k) + Y(k, j));
    for (Index k = 0; k < X.cols(); ++k) sum += std::exp(X(i, k) + Y(k, j) - maximum);
    return maximum == -kInfinity ? maximum : maximum + std::log(sum);
  });
}

double scalar_log(double x) { return std::log(x); }

}  // namespace

bool may_underflow(const Process& process, const Vector& theta, double longest_gap) {
  const Matrix rates = process.intensities.at(theta);
  const Vector exits = rates.rowwise().sum();
  if (!(rates.minCoeff() >= 0 && exits.maxCoeff() * longest_gap > kMaxLogRange)) return false;
  Matrix reachable = (rates.array() > 1e-50 * exits.maxCoeff()).cast<double>();
  reachable.diagonal().setOnes();
  for (Index k = 1; k < reachable.rows(); k *= 2)
    reachable = reachable.lazyProduct(reachable).cwiseMin(1).eval();
  return !reachable.all();
}

double log_likelihood_in_logs(const Process& process, const Gaps& gaps, const Vector& theta,
                              const Vector& initial_distribution) {
  RowMatrix A = process.intensities.at(theta);
  const Matrix log_rates = A.diagonal().transpose().unaryExpr(&scalar_log);
  A.diagonal() = -A.rowwise().sum().eval();
  const double fastest = -A.diagonal().minCoeff();
  // Long gaps are halved until no entry underflows, and squared back in logarithms.
  Vector lengths = gaps.lengths;
  std::vector<int> squaring_counts(lengths.size());
  for (Index k = 0; k < lengths.size(); ++k) {
    squaring_counts[k] = count_squarings(fastest * lengths[k] / kMaxLogRange);
    lengths[k] *= compute_step_fraction(squaring_counts[k]);
  }
  constexpr Index kBlockSize = 256;
  RowMatrix steps;
  Matrix distribution = initial_distribution.transpose().unaryExpr(&scalar_log),
         step(A.rows(), A.rows());
  double total = 0;
  for (Index k = 0; k < gaps.lengths.size(); ++k) {
    if (k % kBlockSize == 0) {
      check_interrupt();
      steps = tabulate_exponential(A, lengths.segment(k, std::min(kBlockSize, lengths.size() - k)));
    }
    for (Index c = 0; c < A.size(); ++c)
      step(c / A.rows(), c % A.rows()) = std::log(steps(k % kBlockSize, c));
    for (int s = 0; s < squaring_counts[k]; ++s) step = log_product(step, step);
    distribution = log_product(distribution, step);
    if (gaps.events[k]) distribution += log_rates;
    const double density = log_product(distribution, Matrix::Zero(A.rows(), 1))(0);
    if (density == -kInfinity) return density;
    total += density, distribution.array() -= density;
  }
  return total;
}

}  // namespace rootn::hmm
