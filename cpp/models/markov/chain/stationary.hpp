// The stationary distribution by state reduction (Grassmann, Taksar and Heyman). It never subtracts
// and never reads the diagonal, so it stays exact for chains that hardly move.
#pragma once

#include <vector>

#include "base/types.hpp"

namespace rootn::hmm {

class Stationary {
 public:
  /// P may equally be a generator. The distribution is NaN unless it is unique.
  explicit Stationary(Matrix P);

  const Vector& distribution() const { return distribution_; }

  /// G such that (I - P) G = I - 1 distribution' and G 1 = 0. The distribution's derivative is
  /// distribution' dP G.
  Matrix deviations() const;

 private:
  Matrix P_;  // row and column order_[k] are as they were when that state was removed
  std::vector<Index> order_;
  Vector exits_, distribution_;
};

}  // namespace rootn::hmm
