#include "posterior/integration/posterior_quadrature.hpp"

#include <algorithm>

#include "posterior/integration/nested_quadrature.hpp"

namespace rootn::posterior {
namespace {

constexpr double kPanelWidth = 4;  // in standard deviations

struct ConditionalNormal {
  double centre, sd, log_weight;
};

/// The distribution of the next coordinate given the outer ones, under each component that matters
/// there.
std::vector<ConditionalNormal> conditionals(
    const std::vector<ProposalMixture::Component>& components, const Vector& outer) {
  const Index level = outer.size();
  std::vector<ConditionalNormal> normals;
  for (const ProposalMixture::Component& one : components) {
    Vector white(level);
    ConditionalNormal conditional{one.centre[level], one.L(level, level), std::log(one.weight)};
    for (Index i = 0; i < level; ++i) {
      white[i] = outer[i] - one.centre[i];
      for (Index j = 0; j < i; ++j) white[i] -= one.L(i, j) * white[j];
      white[i] /= one.L(i, i);
      conditional.centre += one.L(level, i) * white[i];
      conditional.log_weight -= white[i] * white[i] / 2 + std::log(one.L(i, i));
    }
    normals.push_back(conditional);
  }
  const double max_log_weight =
      std::ranges::max(normals, {}, &ConditionalNormal::log_weight).log_weight;
  std::erase_if(normals, [&](const ConditionalNormal& conditional) {
    return conditional.log_weight < max_log_weight - 20;
  });
  std::ranges::stable_sort(normals, {}, &ConditionalNormal::sd);
  return normals;
}

/// Cuts at the kink and around each conditional normal. Across a long gap, the panels widen step by
/// step.
Cuts cuts_around(const std::vector<ConditionalNormal>& normals, double kink) {
  std::vector<std::pair<double, double>> knots;  // a location, and the width of a panel there
  const double widest = kPanelWidth * normals.back().sd;
  if (std::isfinite(kink)) knots.push_back({kink, kInfinity});
  for (const ConditionalNormal& conditional : normals)
    for (const double side : {0, -1, 1}) {
      const double width = kPanelWidth * conditional.sd, x = conditional.centre + side * width;
      const auto near = std::ranges::find_if(
          knots, [&](const auto& knot) { return std::abs(knot.first - x) < 0.45 * width; });
      if (near == knots.end())
        knots.push_back({x, width});
      else
        near->second = std::min(near->second, width);
    }
  std::ranges::sort(knots);
  Cuts cuts{{knots[0].first}, widest / 2};
  for (std::size_t i = 1; i < knots.size(); ++i) {
    const auto [from, left] = knots[i - 1];
    const auto [to, right] = knots[i];
    for (double step = left; 2 * step < to - from; step *= 8) cuts.at.push_back(from + step);
    for (double step = right; 2 * step < to - from; step *= 8) cuts.at.push_back(to - step);
    cuts.at.push_back(to);
  }
  std::ranges::sort(cuts.at);
  return cuts;
}

}  // namespace

Integral Quadrature::integrate(const Integrand& f, const Vector& kink, Index outermost,
                               double accuracy, Marginal* marginal) const {
  const Index d = density_.size();
  const ProposalMixture& mixture = pilot_.mixture();
  std::vector<Index> order(d);  // its own inverse
  for (Index j = 0; j < d; ++j) order[j] = j;
  std::swap(order[0], order[outermost]);
  std::vector<ProposalMixture::Component> components = mixture.components;
  for (auto& one : components)
    static_cast<Gaussian&>(one) = {select_rows(one.centre, order),
                                   select_rows(select_rows(one.cov, order).transpose(), order)};
  Vector transformed_kink = Vector::Constant(d, kNaN);
  for (Index j = 0; j < kink.size(); ++j)
    if (kink[j] > density_.feasible_set.lower[j] && kink[j] < density_.feasible_set.upper[j])
      transformed_kink[order[j]] = mixture.transforms[j].to_unconstrained(kink[j]);

  const Integral pilot_integral = pilot_.expect(f);
  const Vector unit = (pilot_integral.size.array() > 0).select(pilot_integral.size, 1);
  const auto cuts = [&](const Vector& outer) {
    return cuts_around(conditionals(components, outer), transformed_kink[outer.size()]);
  };
  const auto terms = [&](Matrix x) {
    x.col(0).swap(x.col(outermost));
    Column log_jacobian;
    const Matrix points = to_parameters(mixture.transforms, x, log_jacobian);
    return Terms{density_(points) + log_jacobian - pilot_integral.log_mass,
                 f(points) * unit.cwiseInverse().asDiagonal()};
  };
  const Integral all =
      Nested{d, cuts, terms, accuracy, 1, density_.estimate_evaluation_cost()}.integrate(marginal);

  const Index m = unit.size();
  const Vector back = unit / all.value[0];
  Integral result{all.value.tail(m).cwiseProduct(back), back.asDiagonal() * all.noise.bottomRows(m),
                  all.size.tail(m).cwiseProduct(back),
                  pilot_integral.log_mass + std::log(all.value[0]), all.noise(0, 0) / all.value[0]};
  result.noise.col(0) = result.log_mass_error * result.value;
  return result;
}

Integral Quadrature::expect(const Integrand& f, const Vector& kink) const {
  return integrate(f, kink, 0, accuracy_, nullptr);
}

Marginal Quadrature::marginal(Index j) const {
  Marginal result;
  const auto no_values = [](const Matrix& points) { return Matrix(points.rows(), 0); };
  integrate(no_values, {}, j, std::max(finest_, 2e-5), &result);
  return result;
}

bool Quadrature::refine(double factor) {
  if (accuracy_ <= finest_ || density_.get_spent_fraction() > 0.4) return false;
  accuracy_ = std::max(finest_, accuracy_ / std::clamp(4 * factor, 10.0, 1e3));
  return true;
}

}  // namespace rootn::posterior
