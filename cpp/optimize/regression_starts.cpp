#include "optimize/regression_starts.hpp"

#include <array>
#include <boost/random/splitmix64.hpp>
#include <numbers>

#include "base/parallel.hpp"

namespace rootn {
namespace {

struct RegressionStartOptions {
  /// The draws per parameter that successive starts choose from. Many draws find a narrow basin,
  /// and few keep the starts diverse.
  std::array<int, 5> draw_counts = {8, 4, 1, 16, 2};
  /// If H is undefined at every draw, drawing continues up to this count.
  int max_draws = 200;
  /// The first starts are all new, so that their agreement is evidence of a simple surface.
  int min_new_starts = 4;
  /// The probability of a negative sign. Positive parameters are more common.
  double negative_probability = 0.35;
  /// The probability that a `balance` parameter is a location: within the range of its references,
  /// or outside it by a multiple of that range. Otherwise only its magnitude is that of a
  /// reference.
  double interpolation_probability = 0.45, extrapolation_probability = 0.15;
  /// The orders of magnitude on each side of a reference, and the factor for one draw in ten.
  double decades = 1.5, wide_factor = 2.5;
  /// A function's argument typically changes by 3 between two rows.
  double typical_change = 3;
};
constexpr RegressionStartOptions kStartOptions;

class StartSampler {
 public:
  StartSampler(const RegressionProgram& program, const Table& table,
               const ProjectedLeastSquares& least_squares, const Vector& given, int index)
      : program_(program),
        table_(table),
        least_squares_(least_squares),
        given_(given),
        random_(index),
        draw_count_(kStartOptions.draw_counts[index % kStartOptions.draw_counts.size()]) {}

  Vector create_start() {
    std::vector<Index> all_rules(given_.size());
    for (Index k = 0; k < given_.size(); ++k) all_rules[k] = k;
    Vector beta = select_draw(given_, all_rules, false);
    if (program_.groups.size() > 1)
      for (const std::vector<Index>& group : program_.groups) beta = select_draw(beta, group, true);
    return beta;
  }

  /// Draws one term again, or sometimes two, which can undo a pair that has merged.
  Vector perturb_start(Vector beta) {
    const auto draw_group = [&] { return program_.groups[draw_index(program_.groups.size())]; };
    if (draw_uniform() < 1.0 / 3) beta = select_draw(beta, draw_group(), false);
    return select_draw(beta, draw_group(), false);
  }

 private:
  double draw_uniform() { return std::ldexp(random_() >> 11, -53); }
  Index draw_index(Index count) { return random_() % count; }
  double draw_sign() { return draw_uniform() < kStartOptions.negative_probability ? -1 : 1; }
  double draw_magnitude() {
    const double factor = draw_uniform() < 0.1 ? kStartOptions.wide_factor : 1;
    return std::pow(10, factor * kStartOptions.decades * (2 * draw_uniform() - 1));
  }

  /// The best of several draws of these parameters. `beta` itself competes if `includes_current`.
  Vector select_draw(const Vector& beta, const std::vector<Index>& rules, bool includes_current) {
    check_interrupt();
    const FeasibleSet& feasible_set = least_squares_.get_feasible_set();
    Vector best = beta;
    double best_value =
        includes_current ? compute_feasible_value(least_squares_, feasible_set, beta) : -kInfinity;
    const int count = draw_count_ * rules.size();
    for (int i = 0; i < count || (std::isinf(best_value) && i < kStartOptions.max_draws); ++i) {
      Vector trial = beta;
      for (const Index k : rules)
        if (std::isnan(given_[k])) trial[k] = draw_feasible_parameter(trial, k);
      const double value = compute_feasible_value(least_squares_, feasible_set, trial);
      if (value > best_value || std::isinf(best_value)) best = trial, best_value = value;
    }
    return best;
  }

  double draw_feasible_parameter(const Vector& beta, Index k) {
    const double lower = least_squares_.get_feasible_set().lower[k];
    const double upper = least_squares_.get_feasible_set().upper[k];
    double value = draw_parameter(beta, k);
    if (!std::isfinite(value) || !value) value = draw_sign() * draw_magnitude();
    if (value > lower && value < upper) return value;
    if (-value > lower && -value < upper) return -value;
    if (std::isfinite(upper - lower)) return lower + draw_uniform() * (upper - lower);
    return std::isfinite(lower) ? lower + std::abs(value) : upper - std::abs(value);
  }

  double draw_parameter(const Vector& beta, Index k) {
    const auto [_, kind, exponent] = program_.rules[k];
    const double first = draw_reference(beta, k), second = draw_reference(beta, k);
    if (kind == StartKind::phase) return first * std::numbers::pi * (2 * draw_uniform() - 1);
    const auto take_root = [power = 1 / exponent](double x) {
      return std::copysign(std::pow(std::abs(x), power), x);
    };
    double reference = first;
    if (kind == StartKind::rate) {
      if (first != second) reference = 1 / (1 / first - 1 / second);
      reference *= kStartOptions.typical_change;
    } else if (double u = draw_uniform(); u < kStartOptions.interpolation_probability) {
      return take_root(first + (second - first) * std::pow(draw_uniform(), 3));
    } else if ((u -= kStartOptions.interpolation_probability) <
               kStartOptions.extrapolation_probability) {
      return take_root(first + (first - second) * draw_magnitude());
    }
    const double sign = draw_sign();
    return sign * std::abs(take_root(reference)) * draw_magnitude();
  }

  /// The reference value of parameter k at a random row.
  double draw_reference(const Vector& beta, Index k) {
    Vector inputs = least_squares_.embed_nonlinear(beta), outputs(beta.size());
    const Index p = inputs.size(), row = draw_index(table_.rows);
    inputs.conservativeResize(program_.references.scalar_input_count);
    for (Index j = p; j < inputs.size(); ++j) inputs[j] = table_.columns[j - p][row];
    Evaluator(program_.references, inputs.data()).run_epilogue(outputs.data());
    return outputs[k];
  }

  const RegressionProgram& program_;
  const Table& table_;
  const ProjectedLeastSquares& least_squares_;
  const Vector& given_;
  boost::random::splitmix64 random_;
  const int draw_count_;
};

}  // namespace

StartGenerator create_regression_starts(const RegressionProgram& program, const Table& table,
                                        const ProjectedLeastSquares& least_squares, Vector given) {
  const auto best_run = std::make_shared<Optimum>();
  const auto generate = [&, best_run, given](int index) {
    if (!given.hasNaN()) return given;
    StartSampler sampler(program, table, least_squares, given, index);
    const bool is_new = index < kStartOptions.min_new_starts || index % 2 ||
                        program.groups.size() < 2 || !best_run->theta.size();
    return is_new ? sampler.create_start() : sampler.perturb_start(best_run->theta);
  };
  const auto find_best_run = [best_run](const SearchHistory& history) {
    for (const Optimum& run : history.runs)
      if (run.value > best_run->value) *best_run = run;
  };
  return {generate, find_best_run};
}

}  // namespace rootn
