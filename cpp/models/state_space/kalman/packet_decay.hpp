// `compute_decay` for packets and dual numbers. Only SIMD sources can include this header.
#pragma once

#include "models/state_space/kalman/diagonal_discretization.hpp"
#include "simd/dual.hpp"
#include "simd/math.hpp"

namespace rootn::kalman {

/// It is several times faster than `simd::expm1`, which takes a logarithm too.
template <>
inline simd::Packet compute_decay(const simd::Packet& x) {
  // Above that bound exp(x) - 1 would lose over 3 bits, and 10 terms of the series are exact.
  constexpr double kMinSeriesArgument = -0.125, kMinArgument = -100;
  const simd::Packet s = x * x;
  const simd::Packet even = (((s * (1. / 3628800) + 1. / 40320) * s + 1. / 720) * s + 1. / 24) * s;
  const simd::Packet odd = ((s * (1. / 362880) + 1. / 5040) * s + 1. / 120) * s + 1. / 6;
  const simd::Packet bounded = x < kMinArgument ? simd::broadcast(kMinArgument) : x;
  return x > kMinSeriesArgument ? (odd * x + even + 0.5) * s + x : simd::exp(bounded) - 1.0;
}

template <>
inline simd::Dual compute_decay(const simd::Dual& x) {
  const simd::Packet value = compute_decay(x.value);
  return {value, x.tangent * (value + 1.0)};
}

}  // namespace rootn::kalman
