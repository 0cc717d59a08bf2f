#include "base/special_functions.hpp"

#include <boost/math/special_functions/bessel.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <boost/math/special_functions/polygamma.hpp>
#include <cmath>
#include <numbers>
#include <utility>

namespace rootn {
namespace {

namespace math = boost::math;
using namespace math::policies;

/// Errors return NaN or infinity, and doubles are not promoted to long double.
constexpr policy<domain_error<ignore_error>, pole_error<ignore_error>, overflow_error<ignore_error>,
                 evaluation_error<ignore_error>, rounding_error<ignore_error>,
                 promote_double<false>>
    kNoThrowPolicy;

/// log of the standard normal cdf.
double log_ndtr(double x) {
  const double tail = std::erfc(std::abs(x) / std::numbers::sqrt2) / 2;
  if (x > 0) return std::log1p(-tail);
  if (!(x < -30)) return std::log(tail);
  double series = 1;
  for (int k = 15; k > 0; k -= 2) series = 1 - k / (x * x) * series;
  return -x * x / 2 + std::log(series / -x) - std::log(2 * std::numbers::pi) / 2;
}

/// From here on, 15 terms of the Bessel functions' asymptotic series reach full precision.
constexpr double kMinAsymptoticArgument = 50;

/// sqrt(2 pi x) exp(-x) I_order(x) - 1, for large x.
double sum_asymptotic_series(int order, double x) {
  double term = 1, sum = 0;
  for (int k = 1; k < 16; ++k)
    sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k * x);
  return sum;
}

/// log I_0(x) - x.
double log_i0e(double x) {
  if (x < kMinAsymptoticArgument) return std::log(math::cyl_bessel_i(0, x, kNoThrowPolicy)) - x;
  return std::log1p(sum_asymptotic_series(0, x)) - std::log(2 * std::numbers::pi * x) / 2;
}

/// 1 - I_1(x) / I_0(x).
double bessel_ratio_complement(double x) {
  if (x < kMinAsymptoticArgument)
    return 1 - math::cyl_bessel_i(1, x, kNoThrowPolicy) / math::cyl_bessel_i(0, x, kNoThrowPolicy);
  return (sum_asymptotic_series(0, x) - sum_asymptotic_series(1, x)) /
         (1 + sum_asymptotic_series(0, x));
}

#define FUNCTION(name, value)                                                                   \
  {#name, []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) { \
     return value;                                                                              \
   }}

constexpr std::pair<std::string_view, SpecialFunction> kFunctions[] = {
    FUNCTION(tan, std::tan(a)),
    FUNCTION(sinh, std::sinh(a)),
    FUNCTION(cosh, std::cosh(a)),
    FUNCTION(asin, std::asin(a)),
    FUNCTION(acos, std::acos(a)),
    FUNCTION(asinh, std::asinh(a)),
    FUNCTION(erf, std::erf(a)),
    FUNCTION(erfc, std::erfc(a)),
    FUNCTION(gamma, std::tgamma(a)),
    FUNCTION(log_ndtr, log_ndtr(a)),
    FUNCTION(log_i0e, log_i0e(a)),
    FUNCTION(bessel_gap, bessel_ratio_complement(a)),
    FUNCTION(log_gamma_p, compute_log_gamma_tail(false, a, b, c)),
    FUNCTION(log_gamma_q, compute_log_gamma_tail(true, a, b, c)),
};

}  // namespace

double log_gamma(int order, double x) {
  if (!std::isfinite(x)) return order == 0 ? std::abs(x) : x > 0 && order > 1 ? 0 : x;
  return order ? math::polygamma(order - 1, x, kNoThrowPolicy) : math::lgamma(x, kNoThrowPolicy);
}

SpecialFunction find_special_function(std::string_view name) {
  for (const auto& [key, function] : kFunctions)
    if (key == name) return function;
  return nullptr;
}

}  // namespace rootn
