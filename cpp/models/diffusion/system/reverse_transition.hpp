// One step of a linear system, differentiated in reverse mode: the gradient costs three evaluations
// however many parameters there are. `Transition` is faster for a few parameters.
#pragma once

#include <vector>

#include "models/diffusion/system/dual_matrix.hpp"

namespace rootn::sde {

/// F = int exp(J s) ds and S = int exp(J s) Q exp(J's) ds over [0, h]. An empty J is 0.
/// They are series in G = J h / 2^k, which are then doubled k times.
class ReverseTransition {
 public:
  ReverseTransition(const DualMatrix& J, const DualMatrix& Q, double h);

  /// Converts the derivatives of a function in F and in S to those in J and in Q.
  std::pair<DualMatrix, DualMatrix> pull_back(DualMatrix F_bar, DualMatrix S_bar) const;

  DualMatrix F, S;

 private:
  struct Stage {
    DualMatrix F, S, P = {};  // P = exp(J s), only for a doubling
  };

  DualMatrix G_;
  double short_step_;
  std::vector<Stage> terms_, doublings_;  // the input of each stage, in order
};

}  // namespace rootn::sde
