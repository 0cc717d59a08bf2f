#include "numerics/skyline_matrix.hpp"

#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/parallel.hpp"

namespace rootn {
namespace {

/// Added to the unit diagonal, so that nearly equal columns leave the matrix positive definite.
constexpr double kRidge = 1e-13;
/// 160 MB, of which the solver holds a few copies.
constexpr Index kMaxEntries = 20'000'000;
/// A partial solution still increases the objective, and the caller iterates.
constexpr int kMaxRounds = 20;

/// H has a unit diagonal. Each round releases every variable with a positive gradient, then steps
/// towards the optimum of the free variables and fixes those that reach zero.
Vector solve_block(const SkylineMatrix& H, const Vector& g, const Vector& w) {
  const Index m = H.size();
  Vector x = w;
  for (int round = 0; round < kMaxRounds; ++round) {
    Vector gradient = g - H.multiply(x - w);
    const auto is_entering = x.array() == 0 && gradient.array() > 1e-14;
    if (round && !is_entering.any()) break;
    const Vector is_free = (x.array() > 0 || is_entering).cast<double>();
    SkylineMatrix L = H;
    for (Index j = 0; j < m; ++j) {
      L.get_column(j).array() *= is_free[j] * is_free.segment(j, H.get_end(j) - j).array();
      L.get_column(j)[0] = 1 + kRidge;
    }
    L.factorize(kRidge);
    gradient.array() *= is_free.array();
    for (Index blocking_index = 0; blocking_index >= 0;) {
      check_interrupt();
      Vector step = gradient;
      L.solve(step);
      double length = 1;
      blocking_index = -1;
      for (Index j = 0; j < m; ++j)
        if (x[j] + length * step[j] < 0) length = -x[j] / step[j], blocking_index = j;
      x = (x + length * step).cwiseMax(0);
      gradient *= 1 - length;
      if (blocking_index >= 0)
        x[blocking_index] = gradient[blocking_index] = 0, L.remove_variable(blocking_index);
    }
  }
  return x;
}

}  // namespace

SkylineMatrix::SkylineMatrix(std::vector<Index> ends) : ends_(std::move(ends)), starts_{0} {
  for (Index j = 0; j < size(); ++j) {
    ends_[j] = std::max({ends_[j], j + 1, j ? ends_[j - 1] : 0});
    starts_.push_back(starts_.back() + ends_[j] - j);
  }
  if (starts_.back() > kMaxEntries) throw std::length_error("too many atoms");
  data_.setZero(starts_.back());
}

Vector SkylineMatrix::equilibrate() {
  Vector scale(size());
  for (Index j = 0; j < size(); ++j) scale[j] = 1 / std::sqrt(std::max(get_column(j)[0], 1e-100));
  for (Index j = 0; j < size(); ++j)
    get_column(j).array() *= scale[j] * scale.segment(j, get_end(j) - j).array();
  return scale;
}

bool SkylineMatrix::factorize(double min_pivot) {
  bool is_definite = true;
  for (Index j = 0, first = 0; j < size(); ++j) {
    if (j % 64 == 0) check_interrupt();
    auto column = get_column(j);
    while (get_end(first) <= j) ++first;
    for (Index k = first; k < j; ++k) {
      const auto previous_column = get_column(k).tail(get_end(k) - j);
      if (previous_column[0])
        column.head(previous_column.size()) -= previous_column[0] * previous_column;
    }
    is_definite &= column[0] > min_pivot / 2;
    if (!(column[0] > min_pivot / 2)) column.setZero(), column[0] = min_pivot;
    column /= std::sqrt(column[0]);
  }
  return is_definite;
}

void SkylineMatrix::solve(Vector& b) const {
  for (Index j = 0; j < size(); ++j) {
    const Index tail_size = get_end(j) - j - 1;
    if (b[j] /= get_column(j)[0])
      b.segment(j + 1, tail_size) -= b[j] * get_column(j).tail(tail_size);
  }
  for (Index j = size() - 1; j >= 0; --j) {
    const Index tail_size = get_end(j) - j - 1;
    b[j] =
        (b[j] - b.segment(j + 1, tail_size).dot(get_column(j).tail(tail_size))) / get_column(j)[0];
  }
}

void SkylineMatrix::remove_variable(Index j) {
  for (Index k = j - 1; k >= 0 && get_end(k) > j; --k) get_column(k)[j - k] = 0;
  // A rank-one update by Givens rotations restores the column's contribution to the later columns.
  Vector v = Vector::Zero(size());
  v.segment(j, get_end(j) - j) = get_column(j);
  get_column(j).setZero();
  get_column(j)[0] = 1;
  for (Index k = j + 1; k < size(); ++k) {
    if (std::abs(v[k]) < 1e-30) continue;
    double *column = get_column(k).data(), *remainder = &v[k];
    const double length = std::sqrt(*column * *column + *remainder * *remainder);
    const double c = *column / length, s = *remainder / length;
    for (Index i = 0, count = get_end(k) - k; i < count; ++i) {
      const double a = column[i], b = remainder[i];
      column[i] = c * a + s * b;
      remainder[i] = c * b - s * a;
    }
  }
}

Vector SkylineMatrix::multiply(const Vector& x) const {
  Vector product = Vector::Zero(size());
  for (Index j = 0; j < size(); ++j) {
    const Index tail_size = get_end(j) - j - 1;
    product[j] += get_column(j).dot(x.segment(j, tail_size + 1));
    product.segment(j + 1, tail_size) += x[j] * get_column(j).tail(tail_size);
  }
  return product;
}

Vector solve_nonnegative_quadratic(SkylineMatrix H, const Vector& g, const Vector& w) {
  const Vector scale = H.equilibrate();
  const Vector gradient = g.cwiseProduct(scale);
  Vector x = w.cwiseQuotient(scale);
  std::vector<Index> ends;
  for (Index j = 0, begin = 0; j < H.size(); ++j) {
    ends.push_back(H.get_end(j) - begin);
    if (H.get_end(j) > j + 1) continue;
    SkylineMatrix block(std::exchange(ends, {}));
    const Index m = block.size();
    for (Index k = 0; k < m; ++k) block.get_column(k) = H.get_column(begin + k);
    x.segment(begin, m) = solve_block(block, gradient.segment(begin, m), x.segment(begin, m));
    begin = j + 1;
  }
  return x.cwiseProduct(scale);
}

}  // namespace rootn
