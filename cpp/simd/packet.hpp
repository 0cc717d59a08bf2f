// One SIMD register of doubles at the CPU level being compiled, and its primitive operations.
//
// A Packet has the arithmetic operators, with a double on either side, and `packet[lane]`. A
// comparison operator gives a Mask, for `mask ? a : b`. The function templates also accept a
// double, so that one formula serves scalars and packets.
#pragma once

#ifndef ROOTN_SIMD_SOURCE
#error \
    "Only *.simd.cpp files are compiled for each CPU level, so only they may include this header."
#endif

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>

namespace rootn::simd {

using Packet = Eigen::internal::packet_traits<double>::type;
inline constexpr int kLanes = Eigen::internal::packet_traits<double>::size;

/// The result of a comparison operator: all bits set in the lanes where it is true.
using Mask = decltype(Packet() < Packet());

/// Integer lanes. A cast between Packet and a 64-bit type reinterprets the bits.
using Bits [[gnu::vector_size(sizeof(Packet))]] = std::uint64_t;
using SignedBits [[gnu::vector_size(sizeof(Packet))]] = std::int64_t;
using Integers [[gnu::vector_size(kLanes * sizeof(int))]] = int;

/// A square block of kLanes packets, `tile.packet[k]`.
using Tile = Eigen::internal::PacketBlock<Packet, kLanes>;

// Construction and memory access. No address needs to be aligned.

template <class T = Packet>
EIGEN_ALWAYS_INLINE T broadcast(double x) {
  return Eigen::internal::pset1<T>(x);
}

/// The packet whose lanes are get_value(0), ..., get_value(kLanes - 1).
template <class GetValue>
Packet make_packet(GetValue get_value) {
  alignas(Packet) double values[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = get_value(lane);
  return Eigen::internal::ploadu<Packet>(values);
}

/// The packet 0, 1, ..., kLanes - 1.
EIGEN_ALWAYS_INLINE Packet get_lane_indices() { return Eigen::internal::plset<Packet>(0); }

EIGEN_ALWAYS_INLINE Packet load(const double* source) {
  return Eigen::internal::ploadu<Packet>(source);
}

EIGEN_ALWAYS_INLINE void store(double* destination, Packet x) {
  Eigen::internal::pstoreu(destination, x);
}

/// Writes the lowest byte of each lane, and returns the end of the kLanes bytes.
EIGEN_ALWAYS_INLINE std::uint8_t* store_low_bytes(std::uint8_t* destination, SignedBits x) {
  using Bytes [[gnu::vector_size(kLanes)]] = std::uint8_t;
  const Bytes bytes = __builtin_convertvector(x, Bytes);
  return std::copy_n(reinterpret_cast<const std::uint8_t*>(&bytes), kLanes, destination);
}

/// Starts to load the address into the second-level cache.
EIGEN_ALWAYS_INLINE void prefetch(const double* address) { __builtin_prefetch(address, 0, 2); }

// Conversion and permutation.

EIGEN_ALWAYS_INLINE Integers convert_to_integers(Packet x) {
  return __builtin_convertvector(x, Integers);
}

EIGEN_ALWAYS_INLINE Packet convert_to_doubles(SignedBits x) {
  return __builtin_convertvector(x, Packet);
}

EIGEN_ALWAYS_INLINE void transpose(Tile& tile) { Eigen::internal::ptranspose(tile); }

#ifdef EIGEN_VECTORIZE_AVX512
/// Whether `permute` is one instruction, and so faster than a table in memory.
inline constexpr bool kHasFastPermute = true;

/// Each lane is entry `indices[lane]` of the 2 * kLanes entries of `low` followed by `high`.
EIGEN_ALWAYS_INLINE Packet permute(Packet low, Packet high, Packet indices) {
  return _mm512_permutex2var_pd(low, _mm512_cvttpd_epi64(indices), high);
}
#else
inline constexpr bool kHasFastPermute = false;

inline Packet permute(Packet low, Packet high, Packet indices) {
  return make_packet([&](int lane) {
    const int index = indices[lane];
    return index < kLanes ? low[index] : high[index - kLanes];
  });
}
#endif

// Comparisons whose mask has the type of their arguments, and operations on such masks.

template <class T>
EIGEN_ALWAYS_INLINE T is_less(T a, T b) {
  return Eigen::internal::pcmp_lt(a, b);
}

template <class T>
EIGEN_ALWAYS_INLINE T is_less_equal(T a, T b) {
  return Eigen::internal::pcmp_le(a, b);
}

template <class T>
EIGEN_ALWAYS_INLINE T is_equal(T a, T b) {
  return Eigen::internal::pcmp_eq(a, b);
}

template <class T>
EIGEN_ALWAYS_INLINE T select(T mask, T if_true, T if_false) {
  return Eigen::internal::pselect(mask, if_true, if_false);
}

/// 1 where the mask is true, else 0.
template <class T>
EIGEN_ALWAYS_INLINE T to_indicator(T mask) {
  return select(mask, broadcast<T>(1), broadcast<T>(0));
}

EIGEN_ALWAYS_INLINE Packet bitwise_and(Packet a, Packet b) { return Eigen::internal::pand(a, b); }
EIGEN_ALWAYS_INLINE Packet bitwise_or(Packet a, Packet b) { return Eigen::internal::por(a, b); }

// Reductions over the lanes.

EIGEN_ALWAYS_INLINE bool reduce_any(Packet mask) { return Eigen::internal::predux_any(mask); }
EIGEN_ALWAYS_INLINE bool reduce_any(Mask mask) { return reduce_any(Packet(mask)); }
EIGEN_ALWAYS_INLINE double reduce_sum(Packet x) { return Eigen::internal::predux(x); }
EIGEN_ALWAYS_INLINE double reduce_min(Packet x) { return Eigen::internal::predux_min(x); }
EIGEN_ALWAYS_INLINE double reduce_max(Packet x) { return Eigen::internal::predux_max(x); }

}  // namespace rootn::simd
