// A table of numbers, each a parameter or a constant.
#pragma once

#include "base/types.hpp"

namespace rootn::hmm {

struct ParameterIndexMatrix {
  Eigen::MatrixXi indices;  // in theta, or -1
  Matrix known;             // the constants

  Matrix at(const Vector& theta) const {
    Matrix values = known;
    for (Index c = 0; c < indices.size(); ++c)
      if (indices(c) >= 0) values(c) = theta[indices(c)];
    return values;
  }

  /// Gives each parameter the mean of its cells' values, of those that are finite.
  void assign(const Matrix& values, Vector& theta) const {
    Vector counts = Vector::Zero(theta.size()), sums = counts;
    for (Index c = 0; c < indices.size(); ++c)
      if (const int k = indices(c); k >= 0 && std::isfinite(values(c)))
        sums[k] += values(c), ++counts[k];
    for (Index k = 0; k < theta.size(); ++k)
      if (counts[k]) theta[k] = sums[k] / counts[k];
  }
};

}  // namespace rootn::hmm
