// Each derivative of the log of a mixture is a moment under the posterior of the number of jumps.
#include <array>
#include <numbers>

#include "base/types.hpp"
#include "models/diffusion/series.hpp"
#include "models/diffusion/series_sum.hpp"

namespace rootn::sde {
namespace {

using namespace simd;

constexpr int kMaxJumps = 400;      // in one step
constexpr double kNegligible = 33;  // a term this far below the largest, in logarithms

const auto kLogs = [] {
  std::array<double, kMaxJumps + 1> logs{};
  for (int k = 1; k <= kMaxJumps; ++k) logs[k] = std::log(k);
  return logs;
}();

// An argument acts on term k as `factor` times k^`power` times the derivative of the normal density
// of this `order` in its mean. By the heat equation, that in the variance is half the second.
struct DerivativeOperator {
  int order, power;
  double factor;
};
constexpr DerivativeOperator kOperators[] = {
    {1, 0, -1}, {1, 1, 1}, {2, 0, 0.5}, {2, 1, 0.5}, {0, 1, 1}};

template <bool kDerivatives>
void sum_terms(const Packet* arguments, Packet* out) {
  constexpr int kOrders = kDerivatives ? 5 : 1, kPowers = kDerivatives ? 3 : 1;
  const Packet e = arguments[0], m = arguments[1], v = arguments[2], q = arguments[3];
  const Packet one = broadcast(1);
  Packet moments[kOrders][kPowers] = {};  // in units of exp(max_exponent)
  Packet prior{}, max_exponent = broadcast(-std::numeric_limits<double>::max()),
                  previous = max_exponent;
  for (int count = 0; count <= kMaxJumps; ++count) {
    const double k = count;
    if (count) prior += arguments[4] - kLogs[count];
    const Packet precision = 1.0 / (v + k * q), u = (e - k * m) * precision;
    const Packet exponent = prior - 0.5 * u * (e - k * m),
                 is_new_maximum = simd::is_less(max_exponent, exponent);
    const Packet ratio =
        simd::exp(-minimum(simd::abs(Packet(exponent - max_exponent)), broadcast(300)));
    const Packet rescaling = simd::select(is_new_maximum, ratio, one);
    max_exponent = simd::select(is_new_maximum, exponent, max_exponent);

    Packet hermite = simd::select(is_new_maximum, one, ratio) * simd::sqrt(precision),
           previous_hermite{};
#pragma GCC unroll 5
    for (int order = 0; order < kOrders; ++order) {
      double power = 1;
      for (Packet& moment : moments[order])
        moment = moment * rescaling + power * hermite, power *= k;
      const Packet next = u * hermite - double(order) * precision * previous_hermite;
      previous_hermite = hermite, hermite = next;
    }
    // The exponent is concave in k, so all later terms are negligible too.
    const Packet floor = minimum(previous, Packet(max_exponent - kNegligible));
    if (!simd::reduce_any(simd::is_less(floor, exponent))) break;
    previous = exponent;
  }
  *out++ = max_exponent + simd::log(Packet(moments[0][0] * std::sqrt(0.5 * std::numbers::inv_pi)));
  if constexpr (kDerivatives) {
    const Packet unit = 1.0 / moments[0][0], *gradient = out;
    for (const DerivativeOperator& a : kOperators)
      *out++ = a.factor * moments[a.order][a.power] * unit;
    for (int i = 0; i < 5; ++i)
      for (int j = 0; j <= i; ++j) {
        const DerivativeOperator &a = kOperators[i], &b = kOperators[j];
        const Packet moment = moments[a.order + b.order][a.power + b.power];
        *out++ = a.factor * b.factor * moment * unit - gradient[i] * gradient[j];
      }
  }
}

void poisson_normal(const Packet* arguments, bool derivatives, Packet* out) {
  derivatives ? sum_terms<true>(arguments, out) : sum_terms<false>(arguments, out);
}

}  // namespace

const Series kPoissonNormal{5, 200, poisson_normal};

}  // namespace rootn::sde
