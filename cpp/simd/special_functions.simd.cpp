#include "simd/special_functions.hpp"

#include <array>

#include "base/special_functions.hpp"
#include "base/types.hpp"

namespace rootn::simd {
namespace {

constexpr int kOrderCount = 9;
constexpr double kHalfLogTwoPi = 0.91893853320467274178;
constexpr double kShift = 10;  // from here on the asymptotic series has full precision

/// a (a + 1) ... (a + count - 1).
constexpr double rising_factorial(int a, int count) {
  return count > 0 ? a * rising_factorial(a + 1, count - 1) : 1;
}
constexpr double alternating_sign(int k) { return k % 2 ? -1 : 1; }

/// The coefficients term(order, n) of a power series, for each order.
template <int kTermCount>
constexpr auto tabulate_coefficients(auto term) {
  std::array<std::array<double, kTermCount>, kOrderCount> table{};
  for (int order = 0; order < kOrderCount; ++order)
    for (int n = 0; n < kTermCount; ++n) table[order][n] = term(order, n);
  return table;
}

/// Horner's rule on the even and odd terms separately, which halves the latency.
template <std::size_t kTermCount>
Packet evaluate_polynomial(const std::array<double, kTermCount>& c, Packet x) {
  const Packet square = x * x;
  Packet even = broadcast(c[kTermCount - 2]), odd = broadcast(c[kTermCount - 1]);
  for (int n = kTermCount - 4; n >= 0; n -= 2)
    even = even * square + c[n], odd = odd * square + c[n + 1];
  return odd * x + even;
}

Packet integer_power(Packet x, int exponent) {
  Packet result = broadcast(1);
  while (exponent-- > 0) result *= x;
  return result;
}

/// Stirling's leading terms, given r = 1 / x.
Packet sum_leading_terms(int order, Packet x, Packet r) {
  if (order == 0) return (x - 0.5) * log(x) - x + kHalfLogTwoPi;
  if (order == 1) return log(x) - 0.5 * r;
  return alternating_sign(order) * rising_factorial(1, order - 2) * integer_power(r, order - 1) *
         (1.0 + 0.5 * (order - 1) * r);
}

/// The other terms of Stirling's series, given r = 1 / x.
Packet sum_remainder_terms(int order, Packet r) {
  static constexpr auto kSeries = tabulate_coefficients<8>([](int k, int n) {
    constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                     5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
    return alternating_sign(k) * kBernoulli[n] / rising_factorial(2 * n + 1, 2) *
           rising_factorial(2 * n + 1, k);
  });
  return integer_power(r, order + 1) * evaluate_polynomial(kSeries[order], r * r);
}

/// log Gamma(x + 10) - log Gamma(x) = the sum of log(x + j), with the terms taken in pairs.
Packet compute_shift_correction(int order, Packet x) {
  Packet result = broadcast(order == 0);
  for (int j = 0; j < 5; ++j) {
    const Packet a = x + double(j), b = x + double(9 - j);
    if (order == 0) {
      result *= a * b;
    } else {
      const Packet r = 1.0 / (a * b);
      result += integer_power(r * a, order) + integer_power(r * b, order);
    }
  }
  return order ? alternating_sign(order - 1) * rising_factorial(1, order - 1) * result
               : log(result);
}

Packet log_gamma_by_lane(int order, Packet x) {
  double lanes[kLanes];
  store(lanes, x);
  for (double& lane : lanes) lane = rootn::log_gamma(order, lane);
  return load(lanes);
}

/// A derivative of g = f(x) / x, where f(0) = 0 and f(k) gives derivative k of f. It uses `series`
/// for |x| < radius, and elsewhere the recurrence  x g^(k) + k g^(k-1) = f^(k).
template <std::size_t kTermCount>
Packet differentiate_ratio(int order, Packet x, const std::array<double, kTermCount>& series,
                           double radius, auto f) {
  const Packet is_near_zero = is_less(abs(x), broadcast(radius)), r = 1.0 / x;
  Packet g = broadcast(0);
  for (int k = 0; k <= order; ++k) g = (f(k) - double(k) * g) * r;
  return reduce_any(is_near_zero) ? select(is_near_zero, evaluate_polynomial(series, x), g) : g;
}

}  // namespace

Packet log_gamma(int order, Packet x) {
  if (order >= kOrderCount) return log_gamma_by_lane(order, x);
  const Packet is_small = is_less(x, broadcast(kShift)), z = select(is_small, x + kShift, x);
  const Packet r = 1.0 / z;
  Packet result = sum_leading_terms(order, z, r) + sum_remainder_terms(order, r);
  if (reduce_any(is_small)) result -= bitwise_and(is_small, compute_shift_correction(order, x));
  Packet needs_scalar_path =
      bitwise_or(is_less(x, broadcast(1e-300)), is_less(broadcast(1e300), x));
  if (order == 0) {  // Near the zeros at 1 and 2, the shift cancels too many digits.
    const Packet is_root = is_equal(abs(Packet(x - 1.5)), broadcast(0.5));
    needs_scalar_path =
        bitwise_or(needs_scalar_path, is_less(abs(select(is_root, x, result)), broadcast(0.05)));
    result = select(is_root, broadcast(0), result);
  }
  return reduce_any(needs_scalar_path)
             ? select(needs_scalar_path, log_gamma_by_lane(order, x), result)
             : result;
}

Packet stirling(int order, Packet x) {
  if (order >= kOrderCount) return broadcast(kNaN);
  const Packet is_small = is_less(x, broadcast(kShift)), r = 1.0 / x,
               series = sum_remainder_terms(order, r);
  if (!reduce_any(is_small)) return series;
  return select(is_small, Packet(log_gamma(order, x) - sum_leading_terms(order, x, r)), series);
}

Packet log1p_ratio(int order, Packet x) {
  static constexpr auto kSeries = tabulate_coefficients<24>([](int k, int n) {
    return alternating_sign(n + k) * rising_factorial(n + 1, k) / (n + k + 1);
  });
  if (order >= kOrderCount) return broadcast(kNaN);
  const Packet r = 1.0 / (1.0 + x);
  return differentiate_ratio(order, x, kSeries[order], 0.15, [&](int k) -> Packet {
    return k ? alternating_sign(k - 1) * rising_factorial(1, k - 1) * integer_power(r, k)
             : log1p(x);
  });
}

Packet expm1_ratio(int order, Packet x) {
  static constexpr auto kSeries = tabulate_coefficients<20>(
      [](int k, int n) { return 1 / (rising_factorial(1, n) * (n + k + 1)); });
  if (order >= kOrderCount) return broadcast(kNaN);
  const Packet e = exp(x);
  return differentiate_ratio(order, x, kSeries[order], 1,
                             [&](int k) -> Packet { return k ? e : e - 1.0; });
}

}  // namespace rootn::simd
