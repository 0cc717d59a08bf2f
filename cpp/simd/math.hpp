// Elementary functions of each lane of a packet. All but `ldexp` and `frexp` also accept a double.
#pragma once

#include <cmath>
#include <numbers>

#include "simd/packet.hpp"

namespace rootn::simd {

#define ROOTN_FORWARD_TO_EIGEN(name)    \
  template <class T>                    \
  EIGEN_ALWAYS_INLINE T name(T x) {     \
    return Eigen::internal::p##name(x); \
  }
ROOTN_FORWARD_TO_EIGEN(abs)
ROOTN_FORWARD_TO_EIGEN(atan)
ROOTN_FORWARD_TO_EIGEN(cos)
ROOTN_FORWARD_TO_EIGEN(floor)
ROOTN_FORWARD_TO_EIGEN(log)
ROOTN_FORWARD_TO_EIGEN(sin)
ROOTN_FORWARD_TO_EIGEN(tanh)
#undef ROOTN_FORWARD_TO_EIGEN

/// NaN if either argument is NaN.
template <class T>
EIGEN_ALWAYS_INLINE T minimum(T a, T b) {
  return Eigen::internal::pmin<Eigen::PropagateNaN>(a, b);
}

/// NaN if either argument is NaN.
template <class T>
EIGEN_ALWAYS_INLINE T maximum(T a, T b) {
  return Eigen::internal::pmax<Eigen::PropagateNaN>(a, b);
}

inline double log1p(double x) { return std::log1p(x); }
inline double expm1(double x) { return std::expm1(x); }
inline double sqrt(double x) { return std::sqrt(x); }
inline double exp(double x) { return std::exp(x); }
EIGEN_ALWAYS_INLINE Packet log1p(Packet x) { return Eigen::internal::generic_log1p(x); }
EIGEN_ALWAYS_INLINE Packet expm1(Packet x) { return Eigen::internal::generic_expm1(x); }

#ifdef EIGEN_VECTORIZE_AVX512
/// Correctly rounded, whereas Eigen iterates from an approximation.
EIGEN_ALWAYS_INLINE Packet sqrt(Packet x) { return _mm512_sqrt_pd(x); }

/// x 2^exponent. A result that would underflow is 0, since subnormal numbers are 100 times slower.
EIGEN_ALWAYS_INLINE Packet ldexp(Packet x, Packet exponent) {
  const auto is_in_range = _mm512_cmp_pd_mask(exponent, broadcast(-1010), _CMP_NLT_UQ);
  return _mm512_maskz_scalef_pd(is_in_range, x, exponent);
}

/// Returns the mantissa, of magnitude in [1/2, 1), and writes the exponent.
EIGEN_ALWAYS_INLINE Packet frexp(Packet x, Packet& exponent) {
  exponent = _mm512_getexp_pd(x) + 1;
  return _mm512_getmant_pd(x, _MM_MANT_NORM_p5_1, _MM_MANT_SIGN_src);
}

/// exp(x) = 2^(k/16) exp(r), with 2^(j/16) looked up in two registers and |r| <= log(2)/32.
/// Within 2 ulp, at half the cost of Eigen's division-based form.
EIGEN_ALWAYS_INLINE Packet exp(Packet x) {
  alignas(64) static constexpr double kRoots[16] = {
      0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
      0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0,
      0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
      0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0};
  constexpr double kLn2High = 0x1.62e42fefa39efp-1, kLn2Low = 0x1.abc9e3b39803fp-56;
  const Packet rounder = broadcast(0x1.8p48);  // adding it leaves k in the lowest bits
  x = _mm512_max_pd(broadcast(-750), _mm512_min_pd(broadcast(750), x));  // NaN passes through
  const Packet shifted = _mm512_fmadd_pd(x, broadcast(1 / kLn2High), rounder);
  const Packet k = shifted - rounder;
  Packet r = _mm512_fnmadd_pd(k, broadcast(kLn2High), x);
  r = _mm512_fnmadd_pd(k, broadcast(kLn2Low), r);
  const Packet root =
      _mm512_permutex2var_pd(load(kRoots), _mm512_castpd_si512(shifted), load(kRoots + 8));
  // A Chebyshev fit of expm1(r) / r.
  const Packet tail =
      ((((0.0013889063440655327 * r + 0.008333472974951229) * r + 0.041666666663595475) * r +
        0.16666666664209706) *
           r +
       0.5000000000000001) *
          r +
      1.0000000000000007;
  return _mm512_scalef_pd(root * r * tail + root, k);
}
#else
EIGEN_ALWAYS_INLINE Packet sqrt(Packet x) { return Eigen::internal::psqrt(x); }

[[gnu::noinline]] inline Packet ldexp(Packet x, Packet exponent) {
  return Eigen::internal::pldexp(x, exponent);
}

[[gnu::noinline]] inline Packet frexp(Packet x, Packet& exponent) {
  return Eigen::internal::pfrexp(x, exponent);
}

[[gnu::noinline]] inline Packet exp_full_range(Packet x) { return Eigen::internal::pexp(x); }

/// exp(x) = 2^k exp(r), with |r| <= log(2)/2 and k added to the exponent's bits. Within 2 ulp.
/// Lanes that are NaN or close to overflow or underflow use Eigen's slower implementation.
EIGEN_ALWAYS_INLINE Packet exp(Packet x) {
  // A Chebyshev fit of (exp(r) - 1 - r) / r^2.
  constexpr double c[] = {0.5000000000000001,     0.16666666666666669,    0.04166666666662413,
                          0.008333333333330062,   0.0013888888917213717,  0.00019841269863053618,
                          2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
                          2.510038549551032e-08};
  constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  constexpr double kRounder = 0x1.8p52;  // adding it leaves k in the lowest bits
  const Packet shifted = x * std::numbers::log2e + kRounder, k = shifted - kRounder;
  const Packet r = x - k * kLn2High - k * kLn2Low, s = r * r;
  const Packet even = (((c[8] * s + c[6]) * s + c[4]) * s + c[2]) * s + c[0];
  const Packet odd = (((c[9] * s + c[7]) * s + c[5]) * s + c[3]) * s + c[1];
  const Packet result = Packet(Bits((odd * r + even) * s + r + 1) + (Bits(shifted) << 52));
  const Packet is_extreme = Eigen::internal::pcmp_lt_or_nan(broadcast(700), abs(x));
  if (reduce_any(is_extreme)) [[unlikely]]
    return select(is_extreme, exp_full_range(x), result);
  return result;
}
#endif

}  // namespace rootn::simd
