// Debye's expansion is accurate when r = hypot(nu, z) is large. Otherwise it is evaluated at a
// higher order, and the backward three-term recurrence gives order nu.
#include <array>
#include <numbers>
#include <utility>

#include "base/types.hpp"
#include "models/diffusion/series.hpp"
#include "models/diffusion/series_sum.hpp"
#include "simd/jet.hpp"

namespace rootn::sde {
namespace {

using namespace simd;

constexpr int kTerms = 9, kMinDebyeRadius = 30;
constexpr double kMinLog = -345;  // z^2 does not underflow

/// U_k(p) = p^k sum_j kDebye[k][j] p^(2 j).
constexpr auto kDebye = [] {
  std::array<std::array<double, kTerms + 1>, kTerms + 1> U{{{1}}};
  for (int k = 0; k < kTerms; ++k)
    for (int j = 0; j <= k; ++j) {
      const double power = k + 2 * j;
      U[k + 1][j] += U[k][j] * (power / 2 + 1 / (8 * (power + 1)));
      U[k + 1][j + 1] -= U[k][j] * (power / 2 + 5 / (8 * (power + 3)));
    }
  return U;
}();

/// Directions: u is nu, and v is s.
Jet evaluate_debye(Packet nu, Packet s, Packet z, int terms) {
  const Packet zero{}, one = broadcast(1);
  const Packet r = simd::sqrt(nu * nu + z * z), q = 1.0 / r, radius_excess = nu * nu / (r + z);
  const Packet asinh =
      simd::log1p((nu + radius_excess) / z) + simd::maximum(Packet(kMinLog - s), zero);
  const Jet leading{radius_excess - nu * asinh, -asinh, radius_excess, -q, nu * q,
                    -z * radius_excess * q};

  const Jet square{r * r, 2.0 * nu, 2.0 * z * z, 2.0 * one, zero, 4.0 * z * z};
  const Jet reciprocal = apply_chain_rule(square, q, -0.5 * q * q * q, 0.75 * q * q * q * q * q);
  const Jet p = Jet{nu, one, zero, zero, zero, zero} * reciprocal, p2 = p * p;
  Jet sum;
  for (int k = terms; k > 0; --k) {
    Packet f = broadcast(kDebye[k][k]), derivative{}, half_curvature{};
    for (int j = k - 1; j >= 0; --j) {
      half_curvature = half_curvature * p2.value + derivative;
      derivative = derivative * p2.value + f;
      f = f * p2.value + kDebye[k][j];
    }
    sum = (sum + apply_chain_rule(p2, f, derivative, 2.0 * half_curvature)) * reciprocal;
  }
  sum = sum + 1.0;
  return leading + 0.5 * log(0.5 * std::numbers::inv_pi * (sum * sum * reciprocal));
}

/// K_nu = I_nu (z/2)^-nu satisfies K_(nu-1) = (z/2)^2 K_(nu+1) + nu K_nu, in which nothing cancels.
Jet evaluate_recurrence(Packet nu, Packet s, Packet z) {
  const Packet zero{}, one = broadcast(1), w = 0.25 * z * z;
  const Jet order{nu, one, zero, zero, zero, zero};
  const Jet log_half{s - std::numbers::ln2, zero, one, zero, zero, zero};
  const Jet square{w, zero, 2.0 * w, zero, zero, 4.0 * w};
  const Jet highest_order = evaluate_debye(nu + (kMinDebyeRadius + 1.0), s, z, kTerms);
  Jet higher_order = exp(evaluate_debye(nu + (kMinDebyeRadius + 2.0), s, z, kTerms) -
                         highest_order - log_half),
      current = 1;
  for (int j = kMinDebyeRadius + 1; j > 0; --j)
    higher_order = std::exchange(current, square * higher_order + (order + double(j)) * current);
  return highest_order + log(current) - (kMinDebyeRadius + 1.0) * log_half;
}

void log_bessel(const Packet* arguments, bool derivatives, Packet* out) {
  const Packet nu =
      simd::select(simd::is_less(broadcast(-1), arguments[0]), arguments[0], broadcast(kNaN));
  const Packet s = arguments[1], z = simd::exp(simd::maximum(s, broadcast(kMinLog)));
  const auto below = [&](double r) {
    return simd::is_less(Packet(nu * nu + z * z), broadcast(r * r));
  };
  const auto any_below = [&](double r) { return simd::reduce_any(below(r)); };
  const Jet far = evaluate_debye(nu, s, z, any_below(100) ? kTerms : any_below(400) ? 6 : 4);
  const Jet near = any_below(kMinDebyeRadius) ? evaluate_recurrence(nu, s, z) : far;
  for (const auto part : {&Jet::value, &Jet::u, &Jet::v, &Jet::uu, &Jet::uv, &Jet::vv}) {
    *out++ = simd::select(below(kMinDebyeRadius), near.*part, far.*part);
    if (!derivatives) break;
  }
}

}  // namespace

const Series kLogBessel{2, 160, log_bessel};

}  // namespace rootn::sde
