// Forward-mode differentiation to second order, along two directions u and v.
//
// A jet holds f and its derivatives f_u, f_v, f_uu, f_uv and f_vv. The operators apply the sum,
// product and chain rules, so code that is written for doubles also computes derivatives.
//
// The SIMD lanes are independent jets. They hold different rows when a function has two arguments,
// and different pairs of parameters when each row depends on the previous one.
#pragma once

#include "simd/math.hpp"

namespace rootn::simd {

struct Jet {
  Jet(double constant = 0) : value(broadcast(constant)) {}
  Jet(Packet value, Packet u, Packet v, Packet uu, Packet uv, Packet vv)
      : value(value), u(u), v(v), uu(uu), uv(uv), vv(vv) {}

  /// The value in lane 0, for branches in code whose lanes all have the same value.
  explicit operator double() const { return value[0]; }

  Packet value, u{}, v{}, uu{}, uv{}, vv{};
};

EIGEN_ALWAYS_INLINE Jet operator+(const Jet& a, const Jet& b) {
  return {a.value + b.value, a.u + b.u, a.v + b.v, a.uu + b.uu, a.uv + b.uv, a.vv + b.vv};
}
EIGEN_ALWAYS_INLINE Jet operator-(const Jet& a, const Jet& b) {
  return {a.value - b.value, a.u - b.u, a.v - b.v, a.uu - b.uu, a.uv - b.uv, a.vv - b.vv};
}
EIGEN_ALWAYS_INLINE Jet operator+(Jet a, double b) { return a.value += b, a; }
EIGEN_ALWAYS_INLINE Jet operator-(Jet a, double b) { return a.value -= b, a; }
EIGEN_ALWAYS_INLINE bool operator>(const Jet& a, double b) { return double(a) > b; }
EIGEN_ALWAYS_INLINE Jet operator*(double a, const Jet& b) {
  return {a * b.value, a * b.u, a * b.v, a * b.uu, a * b.uv, a * b.vv};
}
EIGEN_ALWAYS_INLINE Jet operator*(const Jet& a, const Jet& b) {
  return {a.value * b.value,
          a.u * b.value + a.value * b.u,
          a.v * b.value + a.value * b.v,
          a.uu * b.value + a.value * b.uu + (a.u + a.u) * b.u,
          a.uv * b.value + a.value * b.uv + a.u * b.v + a.v * b.u,
          a.vv * b.value + a.value * b.vv + (a.v + a.v) * b.v};
}
EIGEN_ALWAYS_INLINE Jet& operator+=(Jet& a, const Jet& b) { return a = a + b; }
EIGEN_ALWAYS_INLINE Jet& operator-=(Jet& a, const Jet& b) { return a = a - b; }

/// f(x), given f, f' and f'' at x.value.
EIGEN_ALWAYS_INLINE Jet apply_chain_rule(const Jet& x, Packet f, Packet df, Packet d2f) {
  const Packet d2f_u = d2f * x.u;
  return {f,
          df * x.u,
          df * x.v,
          df * x.uu + d2f_u * x.u,
          df * x.uv + d2f_u * x.v,
          df * x.vv + d2f * x.v * x.v};
}

EIGEN_ALWAYS_INLINE Jet operator/(double a, const Jet& x) {
  const Packet r = 1.0 / x.value;
  return a * apply_chain_rule(x, r, -r * r, 2.0 * r * r * r);
}
inline Jet log(const Jet& x) {
  const Packet r = 1.0 / x.value;
  return apply_chain_rule(x, log(x.value), r, -r * r);
}
inline Jet exp(const Jet& x) {
  const Packet e = simd::exp(x.value);
  return apply_chain_rule(x, e, e, e);
}

}  // namespace rootn::simd
