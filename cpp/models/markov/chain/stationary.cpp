#include "models/markov/chain/stationary.hpp"

#include <numeric>

namespace rootn::hmm {

Stationary::Stationary(Matrix P) : P_(std::move(P)), order_(P_.rows()), exits_(P_.rows()) {
  const Index n = P_.rows();
  std::iota(order_.begin(), order_.end(), 0);
  // The states left are moved to the first k + 1 indices. The pivot has the highest exit rate.
  for (Index k = n - 1; k > 0; --k) {
    P_.diagonal().setZero();
    exits_.head(k + 1).setZero();
    for (Index j = 0; j <= k; ++j) exits_.head(k + 1) += P_.col(j).head(k + 1);
    Index pivot = k;
    for (Index i = 0; i < k; ++i)
      if (exits_[i] > exits_[pivot]) pivot = i;
    std::swap(order_[k], order_[pivot]);
    P_.row(k).swap(P_.row(pivot));
    P_.col(k).swap(P_.col(pivot));
    exits_[k] = exits_[pivot];
    for (Index j = 0; j < k; ++j) P_.col(j).head(k) += P_(k, j) / exits_[k] * P_.col(k).head(k);
  }
  Vector mass = Vector::Ones(n);
  for (Index k = 1; k < n; ++k) mass[k] = mass.head(k).dot(P_.col(k).head(k)) / exits_[k];
  distribution_.resize(n);
  for (Index k = 0; k < n; ++k) distribution_[order_[k]] = mass[k] / mass.sum();
}

Matrix Stationary::deviations() const {
  const Index n = distribution_.size();
  Matrix G(n, n);
  Vector x(n);
  for (Index j = 0; j < n; ++j) {
    for (Index k = 0; k < n; ++k) x[k] = (order_[k] == j) - distribution_[j];
    for (Index k = n - 1; k > 0; --k) x.head(k) += x[k] / exits_[k] * P_.col(k).head(k);
    x[0] = 0;
    for (Index k = 1; k < n; ++k) x[k] = (x[k] + P_.row(k).head(k).dot(x.head(k))) / exits_[k];
    for (Index k = 0; k < n; ++k) G(order_[k], j) = x[k];
  }
  return G;
}

}  // namespace rootn::hmm
