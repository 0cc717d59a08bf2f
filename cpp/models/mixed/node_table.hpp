// Values at the nodes of one group's quadrature rule, and the vectorised operations on them.
#pragma once

#include <algorithm>
#include <vector>

#include "base/types.hpp"

namespace rootn::mixed {

/// One column per quantity. Columns are padded for every SIMD width, and memory is reused.
class NodeTable {
 public:
  static constexpr Index kPadding = 8;

  /// The contents become unspecified.
  void resize(Index node_count, Index column_count) {
    size_ = node_count, stride_ = (node_count + kPadding - 1) / kPadding * kPadding;
    column_count_ = column_count;
    if (std::ssize(cells_) < stride_ * column_count) cells_.resize(stride_ * column_count);
  }

  Index size() const { return size_; }
  Index get_stride() const { return stride_; }
  Index get_column_count() const { return column_count_; }
  double* operator[](Index column) { return cells_.data() + column * stride_; }
  const double* operator[](Index column) const { return cells_.data() + column * stride_; }

  void set_zero() { std::fill_n(cells_.data(), stride_ * column_count_, 0.0); }

  /// Copies the last node into the padding, so that a formula is defined there.
  void repeat_last_node() {
    for (Index j = 0; j < column_count_; ++j)
      std::fill((*this)[j] + size_, (*this)[j] + stride_, (*this)[j][size_ - 1]);
  }

 private:
  Index size_ = 0, stride_ = 0, column_count_ = 0;
  std::vector<double> cells_;
};

/// Replaces logarithms of weights by weights that add up to 1, and returns the logarithm of their
/// original sum.
double normalize_log_weights(std::vector<double>& weights);

/// Writes the weighted means of the columns, centres them, and writes their covariance matrix.
/// `weights` is 0 in the padding, and `table` is finite there.
void compute_moments(NodeTable& table, const double* weights, Vector& mean, Matrix& covariance);

}  // namespace rootn::mixed
