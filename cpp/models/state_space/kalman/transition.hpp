// The distribution of the states after a step.
#pragma once

#include "models/state_space/kalman/algebra.hpp"

namespace rootn::kalman {

/// x(h) ~ N(F x(0) + G c, Q). It also holds adjoints.
template <class T, class Size>
struct Transition {
  StateMatrix<T, Size> F, G, Q;

  explicit Transition(Size m) : F(m), G(m), Q(m) {}
};

}  // namespace rootn::kalman
