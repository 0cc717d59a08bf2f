#include "models/diffusion/steppers.hpp"

#include <boost/random/exponential_distribution.hpp>
#include <boost/random/normal_distribution.hpp>
#include <boost/random/poisson_distribution.hpp>
#include <boost/random/uniform_01.hpp>

#include "base/types.hpp"
#include "models/diffusion/linear_transition.hpp"

namespace rootn::sde {
namespace {

/// Euler's scheme, or with its second terms the simplified Taylor scheme of weak order 2.
class TaylorStepper final : public Stepper {
 public:
  explicit TaylorStepper(const Method& method) : method_(method), increments_(method.noises + 1) {}

  void step(const double* x, const double* coefficients, double h, bool smooth,
            double* next) override {
    const double root = std::sqrt(h);
    increments_[0] = h;
    for (int k = 1; k <= method_.noises; ++k) increments_[k] = root * normal();
    const std::uint64_t random_bits = method_.noises > 1 ? random_() : 0;
    for (int i = 0, k = 0, terms = method_.terms.size(); i < method_.states; ++i) {
      double change = 0;
      for (; k < terms && method_.terms[k].state == i; ++k) {
        const auto [_, a, b] = method_.terms[k];
        if (b < 0)
          change += coefficients[k] * increments_[a];
        else if (smooth)
          change += coefficients[k] * 0.5 *
                    (increments_[a] * increments_[b] + h * draw_levy_area(a, b, random_bits));
      }
      next[i] = method_.kind == Method::geometric ? x[i] * std::exp(change) : x[i] + change;
    }
  }

 private:
  /// Ito's correction on the diagonal. Off it, a random sign replaces Levy's area.
  static double draw_levy_area(int a, int b, std::uint64_t random_bits) {
    if (!a || !b) return 0;
    if (a == b) return -1;
    const int high = std::max(a, b) - 1, pair = high * (high - 1) / 2 + std::min(a, b) - 1;
    return (random_bits >> pair % 64 & 1) == (a < b) ? 1 : -1;
  }

  const Method& method_;
  std::vector<double> increments_;
};

class LinearStepper final : public Stepper {
 public:
  explicit LinearStepper(int m) : m_(m), transition_(m), system_(2 * m * m), roots_(m), noise_(m) {}

  void step(const double* x, const double* a, double h, bool, double* next) override {
    const double* system = a + 2 * m_;
    // Even steps differ in their last bits, as differences of times.
    if (std::abs(h - h_) > 1e-9 * h || !std::equal(system_.begin(), system_.end(), system)) {
      std::copy_n(system, system_.size(), system_.begin());
      transition_.compute(system, system + m_ * m_, h_ = h);
      for (int i = 0; i < m_; ++i) roots_[i] = std::sqrt(transition_.D[i]);
    }
    for (int i = 0; i < m_; ++i) {
      double change = noise_[i] = roots_[i] * normal();
      for (int j = 0; j < i; ++j) change += transition_.L[i * m_ + j] * noise_[j];
      for (int j = 0; j < m_; ++j)
        change += transition_.F[i * m_ + j] * a[j] + transition_.G[i * m_ + j] * a[m_ + j];
      next[i] = x[i] + change;
    }
  }

 private:
  int m_;
  double h_ = 0;
  Transition<double> transition_;
  std::vector<double> system_, roots_, noise_;
};

/// A scaled noncentral chi-square.
class SquareRootStepper final : public Stepper {
 public:
  void step(const double* x, const double* coefficients, double h, bool, double* next) override {
    const double c = coefficients[0], z = coefficients[1] * h, variance = coefficients[2];
    if (!(std::abs(z - z_) <= 1e-9 * std::abs(z)))
      z_ = z, decay_ = std::exp(-z), decay_ratio_ = z ? -std::expm1(-z) / z : 1;
    const double scale = variance * h * decay_ratio_ / 4, decayed_state = *x * decay_;
    const double degrees_of_freedom = 4 * c / variance;
    const double mean = decayed_state + c * h * decay_ratio_;
    if (!(std::abs(degrees_of_freedom) < 1e30)) {
      *next = mean;
    } else if (degrees_of_freedom > 1) {
      const double root = std::sqrt(decayed_state) + std::sqrt(scale) * normal();
      *next = root * root + 2 * scale * gamma((degrees_of_freedom - 1) / 2);
    } else if (c < 0 || decayed_state > 1e15 * scale) {
      // A squared normal of the same mean and variance. A drift out of the domain is reflected.
      const double size = std::abs(mean), half_variance = scale * (decayed_state + size);
      const double square = std::sqrt(std::max(0.0, size * size - half_variance));
      const double spread = square ? half_variance / (size + square) : size;
      *next = std::pow(std::sqrt(square) + std::sqrt(spread) * normal(), 2);
    } else {
      using Poisson = boost::random::poisson_distribution<std::int64_t>;
      *next = 2 * scale *
              gamma(degrees_of_freedom / 2 +
                    (decayed_state > 0 ? Poisson(decayed_state / scale / 2)(random_) : 0));
    }
    if (c > 0) *next = std::max(*next, std::numeric_limits<double>::min());
  }

 private:
  /// Marsaglia and Tsang's method.
  double gamma(double shape) {
    if (shape <= 0) return 0;
    if (shape < 1) return gamma(shape + 1) * std::exp(-exponential() / shape);
    const double d = shape - 1.0 / 3, spread = 1 / std::sqrt(9 * d);
    for (;;) {
      const double z = normal(), t = 1 + spread * z, v = t * t * t;
      const double u = boost::random::uniform_01<>()(random_);
      if (v > 0 &&
          (u < 1 - 0.0331 * z * z * z * z || std::log(u) < z * z / 2 + d * (1 - v + std::log(v))))
        return d * v;
    }
  }

  double z_ = kNaN, decay_ = 0, decay_ratio_ = 0;
};

}  // namespace

std::unique_ptr<Stepper> Stepper::make(const Method& method, std::uint64_t seed, bool antithetic) {
  std::unique_ptr<Stepper> stepper;
  if (method.kind == Method::linear)
    stepper = std::make_unique<LinearStepper>(method.states);
  else if (method.kind == Method::square_root)
    stepper = std::make_unique<SquareRootStepper>();
  else
    stepper = std::make_unique<TaylorStepper>(method);
  stepper->random_.seed(seed);
  stepper->sign_ = antithetic ? -1 : 1;
  return stepper;
}

double Stepper::normal() { return sign_ * boost::random::normal_distribution<>()(random_); }

double Stepper::exponential() { return boost::random::exponential_distribution<>()(random_); }

}  // namespace rootn::sde
