#include "optimize/initial_points.hpp"

#include <boost/random/splitmix64.hpp>

#include "base/parallel.hpp"

namespace rootn {
namespace {

struct CoordinateSearchOptions {
  /// The orders of magnitude tried on each side of a value, which covers any choice of units.
  int max_decades = 24;
  /// The orders of magnitude per step on a plateau of H, which is far from any maximum.
  int plateau_stride = 3;
  /// A smaller change of H over one step is a plateau.
  double plateau_tolerance = 1e-3;
  /// A smaller increase of H is no evidence about a parameter's magnitude.
  double min_increase = 0.1;
  /// Sweeps over the parameters stop at this count, or once one increases H by less than that.
  /// Newton's method makes the remaining progress faster.
  int max_sweeps = 6;
  double min_sweep_increase = 10;
  /// The probability of a negative sign in a random pattern. Positive parameters are more common.
  double negative_probability = 0.4;
};
constexpr CoordinateSearchOptions kCoordinateOptions;

/// Improves one parameter at a time. Magnitudes are measured from the feasible value nearest to 0.
class CoordinateSearch {
 public:
  CoordinateSearch(const Contrast& contrast, const FeasibleSet& feasible_set, Vector theta)
      : contrast_(contrast),
        feasible_set_(feasible_set),
        origin_(feasible_set.clamp(Vector::Zero(feasible_set.size()))),
        theta_(std::move(theta)),
        best_value_(evaluate()) {}

  const Vector& get_theta() const { return theta_; }
  double get_best_value() const { return best_value_; }

  void improve_parameter(Index j, bool tries_both_signs) {
    check_interrupt();
    const double offset = theta_[j] - origin_[j], initial_magnitude = offset ? offset : 1;
    double best_parameter = theta_[j];
    const double initial_value = best_value_;
    for (const double sign : {1, -1}) {
      if (sign < 0 && offset && !tries_both_signs && std::isfinite(best_value_)) break;
      const auto try_magnitude = [&](double magnitude) {
        theta_[j] = origin_[j] + sign * magnitude;
        const double value = evaluate();
        if (value > best_value_ + kCoordinateOptions.min_increase)
          best_value_ = value, best_parameter = theta_[j];
        return value;
      };
      const double centre_value =
          sign > 0 && offset ? initial_value : try_magnitude(initial_magnitude);
      for (const double factor : {0.1, 10.0}) {
        double magnitude = initial_magnitude, previous_value = centre_value;
        for (int k = 0, stride = 1; k < kCoordinateOptions.max_decades; k += stride) {
          const double value = try_magnitude(magnitude *= std::pow(factor, stride));
          if (value < previous_value - kCoordinateOptions.plateau_tolerance ||
              (factor < 1 &&
               std::abs(value - previous_value) < kCoordinateOptions.plateau_tolerance))
            break;
          stride = value > previous_value + kCoordinateOptions.plateau_tolerance
                       ? 1
                       : kCoordinateOptions.plateau_stride;
          previous_value = value;
        }
      }
    }
    theta_[j] = best_parameter;
  }

 private:
  double evaluate() const { return compute_feasible_value(contrast_, feasible_set_, theta_); }

  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const Vector origin_;
  Vector theta_;
  double best_value_;
};

/// Offsets from the origin: all 1 for index 0, all 0 for index 1, all -1 for index 2, and then
/// random with magnitudes that span index / 3 orders of magnitude.
Vector create_pattern(const FeasibleSet& feasible_set, int index) {
  boost::random::splitmix64 random(index);
  const auto draw_uniform = [&] { return std::ldexp(random() >> 11, -53); };
  Vector theta = feasible_set.clamp(Vector::Zero(feasible_set.size()));
  for (Index j = 0; j < theta.size(); ++j) {
    double offset = index == 0 ? 1 : index == 1 ? 0 : -1;
    if (index > 2)
      offset = (draw_uniform() < kCoordinateOptions.negative_probability ? -1 : 1) *
               std::pow(10, (draw_uniform() - 0.5) * index / 3);
    if (feasible_set.is_scale[j] && index <= 2) offset = 1;
    const auto get_slack = [&] {
      return offset > 0 ? feasible_set.upper[j] - theta[j] : theta[j] - feasible_set.lower[j];
    };
    if (get_slack() == 0) offset = -offset;
    if (std::abs(offset) >= get_slack())
      offset = std::copysign(get_slack() * (index ? draw_uniform() : 0.5), offset);
    theta[j] += offset;
  }
  const Vector origin = feasible_set.clamp(Vector::Zero(feasible_set.size()));
  for (int i = 0; i < 60 && !feasible_set.contains(theta); ++i) theta = (theta + origin) / 2;
  return theta;
}

}  // namespace

Vector generate_initial_point(const Contrast& contrast, const FeasibleSet& feasible_set,
                              const Vector& guess, int index) {
  const Flags is_guessed =
      guess.array() >= feasible_set.lower.array() && guess.array() <= feasible_set.upper.array() &&
      guess.array().isFinite() && !(feasible_set.is_scale && guess.array() == 0);
  CoordinateSearch search(contrast, feasible_set,
                          is_guessed.select(guess, create_pattern(feasible_set, index)));
  for (int sweep = 0; sweep < kCoordinateOptions.max_sweeps; ++sweep) {
    const double previous_best = search.get_best_value();
    // Scales go first, so that other parameters do not compensate for a wrong scale.
    for (const bool is_scale : {true, false})
      for (Index j = 0; j < feasible_set.size(); ++j)
        if (feasible_set.is_scale[j] == is_scale && !feasible_set.is_fixed(j) &&
            !(is_guessed[j] && std::isfinite(previous_best)))
          search.improve_parameter(j, index == 1);
    if (!(search.get_best_value() > previous_best + kCoordinateOptions.min_sweep_increase)) break;
  }
  return search.get_theta();
}

}  // namespace rootn
