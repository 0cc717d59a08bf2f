// Each quantile is found from the one before, by integrating only the interval between them.
#include <algorithm>
#include <cmath>

#include "base/parallel.hpp"
#include "distributions/integrator.hpp"
#include "numerics/root.hpp"

namespace rootn {
namespace {

/// Finds successive quantiles from one end of the support. `direction` is 1 from the lower end.
class QuantileSolver {
 public:
  QuantileSolver(Integrator& integrator, int direction)
      : integrator_(integrator),
        direction_(direction),
        at_(direction > 0 ? integrator.lowest() - integrator.discrete() : integrator.highest()),
        end_(direction > 0 ? integrator.highest() : integrator.lowest()) {}

  /// The first point at which the cumulative probability reaches `tail`.
  double find_quantile(double tail) {
    const double remaining_mass = tail - cumulative_mass_;
    if (remaining_mass <= 1e-14 * tail) return at_;
    const bool is_ascending = direction_ > 0;
    double quantile = end_,
           quantile_mass = 1 - cumulative_mass_;  // the nearest point with enough mass
    const auto evaluate = [&](double y) -> RootEvaluation {
      const double mass =
          std::exp(integrator_.integrate(std::min(at_, y), std::max(at_, y)).log_mass);
      const bool is_accurate = std::abs(mass - remaining_mass) < 1e-13 * tail;
      density_ = std::exp(integrator_.log_density(y));
      if (!(mass <= remaining_mass) || is_accurate) quantile = y, quantile_mass = mass;
      const double newton_step = direction_ * std::log(remaining_mass / mass) * mass / density_;
      return {(mass > remaining_mass) == is_ascending, y + newton_step,
              is_accurate || std::isnan(mass)};
    };
    const double start = cumulative_mass_ ? at_ + direction_ * remaining_mass / density_
                                          : integrator_.get_first_mode().location;
    // The budget allows bisection over the whole range of doubles.
    find_root(evaluate, std::min(at_, end_), std::max(at_, end_), start,
              {.max_iterations = 400,
               .initial_step = 4 * (integrator_.get_first_mode().width + 1e-300),
               .bisects_magnitude = !integrator_.discrete(),
               .is_integer = integrator_.discrete()});
    if (std::isnan(quantile_mass)) return kNaN;
    cumulative_mass_ += quantile_mass;
    return at_ = quantile;
  }

 private:
  Integrator& integrator_;
  int direction_;
  double at_, end_, cumulative_mass_ = 0, density_ = 0;
};

}  // namespace

void find_quantiles(Integrator& integrator, const double* levels, Index count, double* quantiles) {
  const Index middle =
      integrator.discrete() ? count : std::upper_bound(levels, levels + count, 0.5) - levels;
  QuantileSolver up(integrator, 1), down(integrator, -1);
  for (Index i = 0; i < count; ++i) {
    if (i % 1024 == 0) check_interrupt();
    const Index k = i < middle ? i : count - 1 - (i - middle);
    const double q = levels[k];
    quantiles[k] = q == 0       ? integrator.lowest()
                   : q == 1     ? integrator.highest()
                   : k < middle ? up.find_quantile(q)
                                : down.find_quantile(1 - q);
  }
}

}  // namespace rootn
