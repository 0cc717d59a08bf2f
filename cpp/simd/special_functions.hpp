// Special functions of each lane of a packet, and their derivatives. Order 0 is the function.
#pragma once

#include "simd/math.hpp"

namespace rootn::simd {

/// log|Gamma(x)|. Order k is the polygamma function of order k - 1.
Packet log_gamma(int order, Packet x);

/// log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), without cancellation for large x.
Packet stirling(int order, Packet x);

/// log1p(x) / x and expm1(x) / x, which are smooth through 0.
Packet log1p_ratio(int order, Packet x);
Packet expm1_ratio(int order, Packet x);

/// Calls one of these with a tape's operands: `order` has the same value in all lanes.
template <Packet (*function)(int, Packet)>
EIGEN_ALWAYS_INLINE Packet evaluate_derivative(Packet order, Packet x) {
  return function(int(Eigen::internal::pfirst(order)), x);
}
template <Packet (*function)(int, Packet)>
EIGEN_ALWAYS_INLINE double evaluate_derivative(double order, double x) {
  return Eigen::internal::pfirst(function(int(order), broadcast(x)));
}

}  // namespace rootn::simd
