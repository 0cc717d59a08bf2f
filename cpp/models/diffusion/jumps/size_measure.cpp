#include "models/diffusion/jumps/size_measure.hpp"

#include "formula/table.hpp"
#include "numerics/quadrature.hpp"
#include "numerics/root.hpp"

namespace rootn::sde {
namespace {

/// Distances are in units of the grid's spacing.
struct SizeRuleOptions {
  /// Kronrod's rule integrates every frequency that the noise leaves over a panel this wide.
  double max_panel_width = 8;
  /// Panels halve toward a breakpoint, down to 2^-this. That resolves a narrow peak there.
  int halving_count = 10;
  /// Nearer ones are in the logarithm of the distance, where a pole becomes an exponential. They
  /// double in width, and reach 2^-262 of the spacing.
  int logarithmic_panel_count = 6;
  double first_octave_count = 4;
  /// Bounds the work on integer sizes, far beyond the points of any grid.
  double max_integer = 1e6;
};
constexpr SizeRuleOptions kSizeRuleOptions;

struct SizeRule {
  void add_panel(double start, double width) {
    const KronrodRule& rule = get_kronrod_rule();
    for (int i = 0; i < KronrodRule::kNodeCount; ++i) {
      nodes.push_back(start + width * rule.nodes[i]);
      weights.push_back(std::abs(width) * rule.weights[i]);
    }
  }

  /// Covers the interval from `breakpoint` to `end`, in either direction.
  void add_graded_panels(double breakpoint, double end, double spacing) {
    const SizeRuleOptions& options = kSizeRuleOptions;
    const double length = std::abs(end - breakpoint), direction = end > breakpoint ? 1 : -1;
    if (!(length > 0)) return;
    double distance = std::min(length, std::ldexp(spacing, -options.halving_count));
    static const SizeRule innermost = create_logarithmic_rule();
    for (std::size_t i = 0; i < innermost.nodes.size(); ++i) {
      const double node = breakpoint + direction * distance * innermost.nodes[i];
      if (node != breakpoint)
        nodes.push_back(node), weights.push_back(distance * innermost.weights[i]);
    }
    while (distance < length) {
      const double next =
          std::min(length, distance + std::min(distance, options.max_panel_width * spacing));
      add_panel(breakpoint + direction * distance, direction * (next - distance));
      distance = next;
    }
  }

  /// A rule on (0, 1).
  static SizeRule create_logarithmic_rule() {
    SizeRule rule;
    double start = 0, width = -std::log(2) * kSizeRuleOptions.first_octave_count;
    for (int i = 0; i < kSizeRuleOptions.logarithmic_panel_count; ++i, start += width, width *= 2)
      rule.add_panel(start, width);
    for (std::size_t i = 0; i < rule.nodes.size(); ++i)
      rule.weights[i] *= rule.nodes[i] = std::exp(rule.nodes[i]);
    return rule;
  }

  std::vector<double> nodes, weights;
};

SizeRule create_size_rule(std::vector<double> breakpoints, double limit, double spacing) {
  std::erase_if(breakpoints, [&](double y) { return !(std::abs(y) < limit); });
  breakpoints.push_back(0);
  std::ranges::sort(breakpoints);
  SizeRule rule;
  for (std::size_t i = 0; i < breakpoints.size(); ++i) {
    const double y = breakpoints[i];
    rule.add_graded_panels(y, i ? (breakpoints[i - 1] + y) / 2 : -limit, spacing);
    rule.add_graded_panels(y, i + 1 < breakpoints.size() ? (y + breakpoints[i + 1]) / 2 : limit,
                           spacing);
  }
  return rule;
}

SizeRule create_integer_rule(double limit) {
  SizeRule rule;
  const double largest = std::floor(std::min(limit, kSizeRuleOptions.max_integer));
  for (double y = -largest; y <= largest; ++y) rule.nodes.push_back(y), rule.weights.push_back(1);
  return rule;
}

}  // namespace

SizeMeasure discretize_sizes(const SizeProgram& program, const Vector& scalars, double limit,
                             double spacing) {
  std::vector<double> inputs(scalars.begin(), scalars.end()), sizes, log_masses;
  std::vector<double> outputs(program.tape.scalar_outputs.size());
  for (Index j = 0; j < program.fractions.size(); ++j) {
    inputs.back() = program.fractions[j];
    Evaluator(program.tape, inputs.data()).run_epilogue(outputs.data());
    const double decay = outputs[0];
    if (!std::isnormal(limit / decay) || !std::isnormal(spacing / decay)) continue;
    const SizeRule rule = program.is_discrete
                              ? create_integer_rule(limit / decay)
                              : create_size_rule({outputs.begin() + 1, outputs.end()},
                                                 limit / decay, spacing / decay);
    const Index count = rule.nodes.size();
    Column log_densities(count);
    evaluate_tape(program.tape, inputs.data(), {{rule.nodes.data()}, count}, outputs.data(),
                  log_densities.data(), count);
    const Column log_weights =
        compute_log(program.fraction_weights[j] * Column::Map(rule.weights.data(), count));
    for (Index i = 0; i < count; ++i)
      if (log_densities[i] != -kInfinity) {
        sizes.push_back(decay * rule.nodes[i]);
        log_masses.push_back(log_densities[i] + log_weights[i]);
      }
  }
  return {Column::Map(sizes.data(), sizes.size()), Column::Map(log_masses.data(), sizes.size())};
}

double tilt_measure(SizeMeasure& measure, double tilt) {
  if (!measure.sizes.size()) return -kInfinity;
  measure.log_masses += tilt * measure.sizes;
  const double largest = measure.log_masses.maxCoeff();
  const double log_sum = largest + std::log(compute_exp(measure.log_masses - largest).sum());
  measure.log_masses -= log_sum;
  return log_sum;
}

double find_saddlepoint(const SizeMeasure& measure, double mean, double variance,
                        double expected_count) {
  const auto evaluate = [&](double tilt) {
    const Column masses = compute_exp(measure.log_masses + tilt * measure.sizes);
    const double jump_mean =
        compute_dot_product(masses.data(), measure.sizes.data(), masses.size());
    return RootEvaluation{tilt * variance + expected_count * jump_mean > mean};
  };
  // Any tilt gives the same density, so the root needs no more accuracy than this.
  const double step = 1 / (std::abs(mean) + std::sqrt(variance));
  return find_root(evaluate, -kInfinity, kInfinity, 0,
                   {.tolerance = step / 8, .initial_step = step})
      .x;
}

}  // namespace rootn::sde
