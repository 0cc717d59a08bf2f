#include "posterior/sampling/proposal_mixture.hpp"

#include <numbers>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "numerics/sobol.hpp"

namespace rootn::posterior {
namespace {

using std::numbers::pi;
constexpr Index kCauchyRatio = 8;

Column uniform_points(std::uint64_t seed, int coordinate, Index begin, Index count) {
  Column u(count);
  generate_sobol(seed, coordinate, begin, count, u.data());
  return u;
}

/// Writes each step from the component that it chooses, and its mirror image, from row `filled` on.
void write_antithetic_points(const std::vector<ProposalMixture::Component>& components,
                             const Column& choice, const Matrix& white, Matrix& x, Index filled) {
  double from = 0;
  for (const ProposalMixture::Component& one : components) {
    const double to = &one == &components.back() ? 1 : from + one.weight;
    std::vector<Index> rows;
    for (Index i = 0; i < choice.size() && components.size() > 1; ++i)
      if (choice[i] >= from && choice[i] < to) rows.push_back(i);
    const Matrix steps =
        transform_rows(components.size() > 1 ? select_rows(white, rows) : white, one.L);
    const Index count = steps.rows();
    for (Index j = 0; j < x.cols(); ++j) {
      x.col(j).segment(filled, count) = one.centre[j] + steps.col(j).array();
      x.col(j).segment(filled + count, count) = one.centre[j] - steps.col(j).array();
    }
    filled += 2 * count, from = to;
  }
}

}  // namespace

Matrix normal_points(std::uint64_t seed, int first, Index begin, Index count, Index dimension) {
  Matrix normals(count, dimension);
  for (Index j = 0; j < dimension; j += 2) {  // Box and Muller
    const Column angle = 2 * pi * uniform_points(seed, first + j, begin, count);
    const Column radius =
        (-2 * compute_log(uniform_points(seed, first + j + 1, begin, count))).sqrt();
    normals.col(j) = radius * compute_cos(angle);
    if (j + 1 < dimension) normals.col(j + 1) = radius * compute_sin(angle);
  }
  return normals;
}

ProposalMixture::ProposalMixture(const FeasibleSet& feasible_set,
                                 const std::vector<PosteriorMode>& modes)
    : safe_point(modes[0].centre) {
  for (Index j = 0; j < feasible_set.size(); ++j) {
    const double centre = modes[0].centre[j], sd = modes[0].sd()[j];
    const double bound_distance =
        std::min(centre - feasible_set.lower[j], feasible_set.upper[j] - centre);
    transforms.emplace_back(UnconstrainingTransform::Base::plain, feasible_set.lower[j],
                            feasible_set.upper[j], centre, sd,
                            bound_distance < 2.5 * sd ? 1 : 0.25);
  }
  for (const PosteriorMode& mode : modes) {
    const double share = std::max(0.05, std::exp(mode.log_mass() - modes[0].log_mass()));
    components.push_back({transform_gaussian(mode), share, int(components.size())});
  }
  normalize();
}

Gaussian ProposalMixture::transform_gaussian(const Gaussian& gaussian) const {
  Vector centre = gaussian.centre, derivatives(centre.size());
  for (Index j = 0; j < centre.size(); ++j) {
    Column log_jacobian = Column::Zero(1);
    centre[j] = transforms[j].to_unconstrained(Column::Constant(1, centre[j]), log_jacobian)[0];
    derivatives[j] = std::exp(-log_jacobian[0]);
  }
  return {centre, scale_symmetric(gaussian.cov, derivatives)};
}

int ProposalMixture::count_modes() const {
  return 1 + std::ranges::max(components, {}, &Component::mode).mode;
}

void ProposalMixture::normalize() {
  double total = 0;
  for (const Component& component : components) total += component.weight;
  for (Component& component : components) component.weight /= total;
}

Matrix ProposalMixture::responsibilities(const Matrix& x) const {
  Matrix result(x.rows(), components.size());
  Column max_log_density = Column::Constant(x.rows(), -kInfinity), total = Column::Zero(x.rows());
  for (Index k = 0; const Component& one : components) {
    result.col(k) = std::log(one.weight) - one.log_volume - 0.5 * one.squared_distances(x);
    max_log_density = max_log_density.max(result.col(k++).array());
  }
  for (auto column : result.colwise())
    total += column.array() = compute_exp(column.array() - max_log_density);
  for (auto column : result.colwise()) column.array() /= total;
  return result;
}

double ProposalMixture::below(Index j, double value) const {
  const double x = transforms[j].to_unconstrained(value);
  double total = 0;
  for (const Component& one : components)
    total += one.weight / 2 * std::erfc((one.centre[j] - x) / std::sqrt(2 * one.cov(j, j)));
  return total;
}

std::vector<int> ProposalMixture::locate_modes(const Matrix& points) const {
  Column unused;
  const Matrix shares = responsibilities(to_unconstrained(transforms, points, unused));
  std::vector<int> modes(points.rows());
  for (Index i = 0, k; i < points.rows(); ++i) {
    shares.row(i).maxCoeff(&k);
    modes[i] = components[k].mode;
  }
  return modes;
}

Sample ProposalMixture::draw(const Density& density, std::uint64_t seed, Index begin, Index pairs,
                             double widening, bool exact) const {
  const Index d = transforms.size(), cauchy_pairs = pairs / kCauchyRatio;
  Matrix x(2 * (pairs + cauchy_pairs), d);
  const int first = components.size() > 1;  // coordinate 0 then chooses the component
  const auto choices = [&](std::uint64_t sobol_seed, Index from, Index count) {
    return first ? uniform_points(sobol_seed, 0, from, count) : Column::Zero(count);
  };
  const Matrix normal = normal_points(2 * seed, first, begin, pairs, d);
  write_antithetic_points(components, choices(2 * seed, begin, pairs), widening * normal, x, 0);
  const Matrix more = normal_points(2 * seed + 1, first, begin / kCauchyRatio, cauchy_pairs, d + 1);
  const Matrix cauchy = scale_rows(more.leftCols(d), more.col(d).cwiseInverse());
  write_antithetic_points(components, choices(2 * seed + 1, begin / kCauchyRatio, cauchy_pairs),
                          widening * cauchy, x, 2 * pairs);

  // The densities of the two kinds of points, and of the normals as they are, over exp(log_scale).
  const double log_scale = -std::ranges::min(components, {}, &Gaussian::log_volume).log_volume -
                           d / 2.0 * std::log(2 * pi);
  const double cauchy_factor =
      std::tgamma((d + 1) / 2.0) * std::pow(2, d / 2.0) / std::sqrt(pi) / kCauchyRatio;
  Column light = Column::Zero(x.rows()), heavy = light, fitted = light;
  for (const Component& one : components) {
    const Column squares = one.squared_distances(x), wide = squares * (1 / (widening * widening));
    const double level =
        one.weight * std::exp(-one.log_volume - d / 2.0 * std::log(2 * pi) - log_scale);
    const double lower = level / std::pow(widening, d);
    fitted += level * compute_exp(-0.5 * squares);
    light += lower * compute_exp(-0.5 * wide);
    heavy += lower * cauchy_factor * compute_exp(-(d + 1) / 2.0 * compute_log(1 + wide));
  }
  // The two kinds divide the weight at each point in the ratio of their squared densities. That
  // keeps the few Cauchy points from adding noise where the normal ones suffice.
  const Column ratio = light / heavy;
  Column each = 1 / (heavy * (1 + ratio.square()));
  each.head(2 * pairs) *= ratio.head(2 * pairs);

  Column log_jacobian;
  Sample sample{
      to_parameters(transforms, x, log_jacobian), {}, {}, {}, (heavy > 0).select(each * fitted, 0)};
  sample.log_density = exact ? density.exact(sample.points) : density(sample.points);
  sample.log_volumes = log_jacobian - log_scale + compute_log(each);
  sample.log_weights = sample.log_density + sample.log_volumes;
  for (double& log_weight : sample.log_weights)
    if (!std::isfinite(log_weight)) log_weight = -kInfinity;
  return sample;
}

}  // namespace rootn::posterior
