// A square matrix that is 0 far from its diagonal.
#pragma once

#include <algorithm>
#include <vector>

#include "base/types.hpp"

namespace rootn::sde {

/// Entry (i, j) is stored if |i - j| <= half_width.
class BandMatrix {
 public:
  /// Smaller entries become 0, so that no product is a slow subnormal number.
  static constexpr double kMinEntry = 1e-150;

  BandMatrix(Index size, Index half_width)
      : size_(size),
        half_width_(std::min(half_width, size - 1)),
        stride_(2 * half_width_ + 1 + kPadding),
        values_(size * stride_ + kPadding) {}

  Index size() const { return size_; }

  /// The stored columns of row i are [get_begin(i), get_end(i)).
  Index get_begin(Index i) const { return std::max<Index>(0, i - half_width_); }
  Index get_end(Index i) const { return std::min(size_, i + half_width_ + 1); }

  /// Row i, indexed by column.
  double* get_row(Index i) { return values_.data() + get_row_offset(i); }
  const double* get_row(Index i) const { return values_.data() + get_row_offset(i); }

  /// The entries of this times `right` that lie within `half_width` of the diagonal.
  BandMatrix multiply(const BandMatrix& right, Index half_width) const;

 private:
  /// The zeros around each row, which let a product read a whole tile of columns.
  static constexpr Index kPadding = 16;

  Index get_row_offset(Index i) const { return kPadding + i * stride_ + half_width_ - i; }

  Index size_, half_width_, stride_;
  std::vector<double> values_;
};

}  // namespace rootn::sde
