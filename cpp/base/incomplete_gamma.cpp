// The regularised incomplete gamma functions, with their derivatives in the shape.
#include <array>
#include <cmath>
#include <limits>

#include "base/special_functions.hpp"

namespace rootn {
namespace {

constexpr int kMaxGammaTerms = 100'000;  // enough for shapes up to 1e8
constexpr double kGammaTolerance = 1e-15, kUndefinedTail = std::numeric_limits<double>::quiet_NaN();

/// The first N coefficients of a Taylor series in the shape.
template <int N>
struct ShapeSeries {
  std::array<double, N> c{};

  static ShapeSeries create_linear(double value, double derivative) {
    ShapeSeries result{{value}};
    if constexpr (N > 1) result.c[1] = derivative;
    return result;
  }

  ShapeSeries operator+(ShapeSeries other) const {
    for (int k = 0; k < N; ++k) other.c[k] += c[k];
    return other;
  }

  ShapeSeries operator*(const ShapeSeries& other) const {
    ShapeSeries result;
    for (int k = 0; k < N; ++k)
      for (int j = 0; j <= k; ++j) result.c[k] += c[j] * other.c[k - j];
    return result;
  }

  /// f(this), from the Taylor coefficients of f at c[0].
  ShapeSeries compose(const std::array<double, 4>& coefficients) const {
    ShapeSeries offset = *this, result;
    offset.c[0] = 0;
    for (int k = N; k--;) result = result * offset, result.c[0] += coefficients[k];
    return result;
  }

  ShapeSeries invert() const {
    const double r = 1 / c[0];
    return compose({r, -r * r, r * r * r, -r * r * r * r});
  }

  ShapeSeries take_log() const {
    const double r = 1 / c[0];
    return compose({std::log(c[0]), r, -r * r / 2, r * r * r / 3});
  }

  /// log(1 - exp(this)).
  ShapeSeries take_log_complement() const {
    const double odds = 1 / std::expm1(-c[0]), second = odds * (1 + odds);
    const double value = c[0] < -1 ? std::log1p(-std::exp(c[0])) : std::log(-std::expm1(c[0]));
    return compose({value, -odds, -second / 2, -second * (1 + 2 * odds) / 6});
  }

  /// Whether a sum that starts with `leading` has converged, if this is its latest term.
  bool is_negligible(double leading) const {
    for (const double coefficient : c)
      if (std::abs(coefficient) > kGammaTolerance * std::abs(leading)) return false;
    return true;
  }
};

/// Below x = a + 1 the power series gives P, and above it Legendre's continued fraction gives Q.
template <int N>
double compute_tail_coefficient(bool is_upper, double a, double x) {
  using Series = ShapeSeries<N>;
  const bool uses_fraction = x > a + 1;
  Series denominator = Series::create_linear(x + 1 - a, -1).invert();
  Series term = uses_fraction ? denominator : Series::create_linear(a, 1).invert(), sum = term;
  for (int k = 1; !term.is_negligible(sum.c[0]); ++k) {
    if (k > kMaxGammaTerms) return kUndefinedTail;
    if (uses_fraction) {  // Steed's algorithm
      const Series product = Series::create_linear(k * (a - k), k) * denominator;
      denominator = (Series::create_linear(x + 2 * k + 1 - a, -1) + product).invert();
      term = term * product * denominator * Series{{-1}};
    } else {
      term = term * Series::create_linear(a + k, 1).invert() * Series{{x}};
    }
    sum = sum + term;
  }
  Series tail = sum.take_log() + Series::create_linear(a * std::log(x) - x, std::log(x));
  for (int k = 0, factorial = 1; k < N; factorial *= ++k) tail.c[k] -= log_gamma(k, a) / factorial;
  return (is_upper == uses_fraction ? tail : tail.take_log_complement()).c[N - 1];
}

}  // namespace

double compute_log_gamma_tail(bool is_upper, int order, double a, double x) {
  if (!(a > 0 && x >= 0) || std::isinf(a)) return kUndefinedTail;
  if (x == 0 || std::isinf(x))
    return order || is_upper == (x == 0) ? 0 : -std::numeric_limits<double>::infinity();
  switch (order) {
    case 0:
      return compute_tail_coefficient<1>(is_upper, a, x);
    case 1:
      return compute_tail_coefficient<2>(is_upper, a, x);
    case 2:
      return 2 * compute_tail_coefficient<3>(is_upper, a, x);
    case 3:
      return 6 * compute_tail_coefficient<4>(is_upper, a, x);
  }
  return kUndefinedTail;
}

}  // namespace rootn
