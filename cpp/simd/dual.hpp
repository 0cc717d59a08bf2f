// Forward-mode differentiation to first order, along one direction in each SIMD lane.
//
// Applied to code that computes a gradient in reverse mode, it gives kLanes columns of the Hessian.
#pragma once

#include "simd/packet.hpp"

namespace rootn::simd {

struct Dual {
  Dual() = default;
  EIGEN_ALWAYS_INLINE Dual(Packet value, Packet tangent) : value(value), tangent(tangent) {}
  // The default copies move half a packet at a time, which stalls the next load of a whole one.
  EIGEN_ALWAYS_INLINE Dual(const Dual& other) : value(other.value), tangent(other.tangent) {}
  EIGEN_ALWAYS_INLINE Dual& operator=(const Dual& other) {
    return value = other.value, tangent = other.tangent, *this;
  }

  EIGEN_ALWAYS_INLINE bool is_zero() const { return !value[0] && !reduce_any(tangent != 0); }

  Packet value, tangent;  // all lanes have the same value
};

EIGEN_ALWAYS_INLINE Dual operator+(const Dual& a, const Dual& b) {
  return {a.value + b.value, a.tangent + b.tangent};
}
EIGEN_ALWAYS_INLINE Dual operator-(const Dual& a, const Dual& b) {
  return {a.value - b.value, a.tangent - b.tangent};
}
EIGEN_ALWAYS_INLINE Dual operator*(const Dual& a, const Dual& b) {
  return {a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}
EIGEN_ALWAYS_INLINE Dual operator+(const Dual& a, double b) { return {a.value + b, a.tangent}; }
EIGEN_ALWAYS_INLINE Dual operator-(double a, const Dual& b) { return {a - b.value, -b.tangent}; }
EIGEN_ALWAYS_INLINE Dual operator-(const Dual& a) { return {-a.value, -a.tangent}; }
EIGEN_ALWAYS_INLINE Dual operator*(const Dual& a, double b) { return {a.value * b, a.tangent * b}; }
EIGEN_ALWAYS_INLINE Dual operator/(double a, const Dual& b) {
  const Packet inverse = 1.0 / b.value;
  return {a * inverse, b.tangent * (-a * inverse * inverse)};
}
EIGEN_ALWAYS_INLINE Dual& operator+=(Dual& a, const Dual& b) { return a = a + b; }
EIGEN_ALWAYS_INLINE Dual& operator-=(Dual& a, const Dual& b) { return a = a - b; }

}  // namespace rootn::simd
