// The two number types of the recursions: packets of doubles, and extended-exponent packets that
// cannot underflow.
#pragma once

#include <cstdint>
#include <numbers>

#include "models/markov/chain/lanes.hpp"
#include "models/markov/chain/range_limits.hpp"

namespace rootn::hmm {

using simd::SignedBits;

/// As `simd::frexp`, but inline for normal numbers. The exponent of 0 is arbitrary.
EIGEN_ALWAYS_INLINE Packet split_exponent(Packet x, Packet& exponent) {
  const Packet size = simd::abs(x);
  if (kLanes == 8 || simd::reduce_any((x != 0) & ~((size >= 0x1p-1022) & (size < kInfinity))))
    return simd::frexp(x, exponent);
  exponent = Packet(simd::Bits(size) >> 52 | simd::Bits(broadcast(0x1p52))) - (0x1p52 + 1022);
  return Packet((SignedBits(x) & ~(2047ll << 52)) | 1022ll << 52);
}

/// x 2^power, for a whole `power` up to 1023. It is 0 if `power` is below -1010.
EIGEN_ALWAYS_INLINE Packet scale_by_power(Packet x, Packet power) {
  if constexpr (kLanes == 8) return simd::ldexp(x, power);
  const Packet factor = Packet(simd::Bits(power + (0x1p52 + 1023)) << 52);
  return x * (power < -1010 ? broadcast(0) : factor);
}

/// mantissa × 2^exponent. It has the range of a logarithm, but also a sign and a cheap sum.
struct ExtendedExponentPacket {
  static constexpr double kZeroExponent = -1e300;  // the exponent of 0

  Packet mantissa = broadcast(0), exponent = broadcast(kZeroExponent);

  ExtendedExponentPacket() = default;
  ExtendedExponentPacket(Packet x, Packet power = broadcast(0)) {
    const Packet fraction = split_exponent(x, exponent);
    mantissa = x == 0 ? x : fraction;
    exponent = x == 0 ? broadcast(kZeroExponent) : exponent + power;
  }

  Packet scaled(Packet power) const { return scale_by_power(mantissa, exponent - power); }

  friend ExtendedExponentPacket operator*(ExtendedExponentPacket a,
                                          const ExtendedExponentPacket& b) {
    a.mantissa *= b.mantissa;
    a.exponent += b.exponent;
    return a;
  }
  friend ExtendedExponentPacket operator+(const ExtendedExponentPacket& a,
                                          const ExtendedExponentPacket& b) {
    const Packet largest = a.exponent > b.exponent ? a.exponent : b.exponent;
    return {a.scaled(largest) + b.scaled(largest), largest};
  }
  void operator+=(const ExtendedExponentPacket& other) { *this = *this + other; }
};

/// 1 / x, or 0 where x is 0: what is impossible stays so.
inline Packet inverse(Packet x) { return x == 0 ? x : 1 / x; }
inline ExtendedExponentPacket inverse(const ExtendedExponentPacket& x) {
  return {inverse(x.mantissa), -x.exponent};
}

/// As doubles. Those too large are capped, so that a product with 0 is 0.
inline Packet to_packet(Packet x) { return x; }
inline Packet to_packet(const ExtendedExponentPacket& x) {
  return scale_by_power(x.mantissa, x.exponent > 500 ? broadcast(500) : x.exponent);
}

[[gnu::noinline]] inline Packet logarithm(Packet x) { return simd::log(x); }
inline Packet logarithm(const ExtendedExponentPacket& x) {
  return logarithm(x.mantissa) + std::numbers::ln2 * x.exponent;
}

[[gnu::noinline]] inline void set_exp(Packet& out, Packet x) { out = simd::exp(x); }
[[gnu::noinline]] inline void set_exp(ExtendedExponentPacket& out, Packet x) {
  const Packet power = simd::floor(Packet(x / std::numbers::ln2));
  const Packet rest = x - power * std::numbers::ln2;
  const Packet mantissa = simd::exp(simd::abs(rest) > 1 ? broadcast(0) : rest);
  out = {x < ExtendedExponentPacket::kZeroExponent / 2 ? broadcast(0) : mantissa, power};
}

template <class Mask>
Packet choose(Mask mask, Packet a, Packet b) {
  return mask ? a : b;
}
template <class Mask>
ExtendedExponentPacket choose(Mask mask, ExtendedExponentPacket a,
                              const ExtendedExponentPacket& b) {
  a.mantissa = mask ? a.mantissa : b.mantissa;
  a.exponent = mask ? a.exponent : b.exponent;
  return a;
}

/// The power of 2 that brings x into [1, 2): exact, and much quicker than a division.
EIGEN_ALWAYS_INLINE Packet rescaling(Packet x) {
  return Packet((2046ll << 52) - (SignedBits(x) & 2047ll << 52));
}
inline ExtendedExponentPacket rescaling(const ExtendedExponentPacket& x) {
  return {broadcast(1), x.mantissa == 0 ? broadcast(0) : 1 - x.exponent};
}

/// The logarithm of a product of rescalings.
class LogProduct {
 public:
  void times(Packet x) { exponent_ += (SignedBits(x) >> 52) - 1023; }
  void times(const ExtendedExponentPacket& x) {
    power_ += x.exponent - 1;
  }  // Its mantissa is a half.

  Packet value() const {
    return std::numbers::ln2 * (power_ + simd::convert_to_doubles(exponent_));
  }

 private:
  Packet power_ = broadcast(0);
  SignedBits exponent_{};
};

/// Detects when doubles leave the safe range, so that extended exponents are needed.
class Range {
 public:
  void small(Packet x) {
    const Packet below = Packet(SignedBits(x) - 1);  // NaN for 0, which is thus passed over
    minimum_ = below < minimum_ ? below : minimum_;
  }
  void large(Packet x) { maximum_ = x > maximum_ ? x : maximum_; }
  void small(const ExtendedExponentPacket&) {}
  void large(const ExtendedExponentPacket&) {}

  Packet minimum() const { return minimum_; }
  bool is_safe() const {
    return !simd::reduce_any(
        simd::bitwise_or(simd::is_less(minimum_, broadcast(kMinSafeProbability)),
                         simd::is_less(broadcast(1 / kMinSafeProbability), maximum_)));
  }

 private:
  Packet minimum_ = broadcast(1), maximum_ = broadcast(1);
};

/// exp(x) for x <= 0, no less than exp(min_log) unless x is -infinity.
EIGEN_ALWAYS_INLINE Packet clamped_exp(Packet x, double min_log = kMinLogDensity) {
  const Packet raised = simd::exp(x < min_log ? broadcast(min_log) : x);
  return x == -kInfinity ? broadcast(0) : raised;
}

/// Turns n log-densities into densities over the largest, whose logarithm it puts after them.
EIGEN_ALWAYS_INLINE void exponentiate(Packet* b, int n, double min_log = kMinLogDensity) {
  Packet largest = broadcast(ExtendedExponentPacket::kZeroExponent);
  for (int j = 0; j < n; ++j) largest = b[j] > largest ? b[j] : largest;
  if (n == 2) {
    const Packet other = clamped_exp((b[0] - largest) + (b[1] - largest), min_log);
    for (int j = 0; j < 2; ++j) b[j] = b[j] == largest ? broadcast(1) : other;
  } else {
    for (int j = 0; j < n; ++j) b[j] = clamped_exp(b[j] - largest, min_log);
  }
  b[n] = largest;
}

}  // namespace rootn::hmm
