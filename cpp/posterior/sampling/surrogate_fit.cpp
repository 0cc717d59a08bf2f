#include "posterior/sampling/surrogate_fit.hpp"

#include <utility>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"

namespace rootn::posterior {
namespace {

constexpr int kBlock = 64, kMaxDegree = 14, kMaxTerms = 750;
constexpr double kWidening = 1.5,
                 kValidationWidening = 1.8;  // the points are wider than the posterior

using Patch = Surrogate::Patch;

double count_terms(Index d, int degree) {
  double count = 1;
  for (int k = 1; k <= degree; ++k) count = count * (d + k) / k;
  return count;
}

/// Fills the columns after `parent` with its multiples, in Horner's order. Returns the next column.
Index fill_monomials(Matrix& X, const Matrix& y, Index parent, Index first, int degree) {
  Index next = parent + 1;
  for (Index j = first; j < y.cols() && degree; ++j) {
    X.col(next) = X.col(parent).cwiseProduct(y.col(j));
    next = fill_monomials(X, y, next, j, degree - 1);
  }
  return next;
}

/// Exact values around one mode, with their weights in the fit.
struct Design {
  Matrix points;
  Column log_densities, weights, mass;
};

/// Weighted least squares. Returns the sum of squared residuals.
double fit_patch(Patch& patch, const Design& design, int degree) {
  const Matrix coordinates = patch.coordinates(design.points);
  patch.frame = Gaussian::of(coordinates, design.mass);
  patch.degree = degree, patch.level = design.log_densities.maxCoeff();
  const Index terms = std::lround(count_terms(coordinates.cols(), degree));
  Matrix X(coordinates.rows(), terms), normal = Matrix::Zero(terms, terms);
  X.col(0) = design.weights.sqrt();
  fill_monomials(X, patch.frame.whiten(coordinates), 0, 0, degree);
  for (Index j = 0; j < terms; j += kBlock) {
    const Index width = std::min<Index>(kBlock, terms - j);
    normal.block(j, j, terms - j, width) =
        multiply(X.rightCols(terms - j).transpose(), X.middleCols(j, width));
  }
  normal.diagonal() *= 1 + 1e-14;
  const Cholesky solver(normal);
  Vector rest = X.col(0).array() * (design.log_densities - patch.level);
  patch.coefficients.setZero(terms);
  for (int refinement = 0; refinement < 2; ++refinement) {
    const Vector step = solver.solve(multiply_transposed(X, rest));
    patch.coefficients += step;
    rest -= multiply_vector(X, step);
  }
  return solver.get_min_pivot() > 0 ? rest.squaredNorm() : kInfinity;
}

/// Takes the logarithm of each coordinate in which that helps a low degree to fit: from 0, or from
/// a little beyond a bound that is near.
Vector choose_origins(const Design& design, const FeasibleSet& feasible_set) {
  const Index d = feasible_set.size();
  const int degree = d <= 4 ? 3 : 2;
  const Gaussian gaussian = Gaussian::of(design.points, design.mass);
  Patch patch{};
  patch.origins.setConstant(d, kNaN);
  double best = fit_patch(patch, design, degree);
  for (Index j = 0; j < d; ++j) {
    const double lower = feasible_set.lower[j], sd = gaussian.sd()[j];
    std::vector<double> origins;
    if (lower >= 0) origins.push_back(0);
    if (d <= 4 && gaussian.centre[j] - lower < 8 * sd)
      for (const double beyond : {1, 2, 4, 8}) origins.push_back(lower - beyond * sd);
    for (const double origin : origins) {
      // Over a wide range of logarithms, the mass and the moments lie far from the density's top.
      const Column logs = compute_log(design.points.col(j).array() - origin);
      if (Gaussian::of(logs, design.mass).sd()[0] > 0.35) continue;
      const double before = std::exchange(patch.origins[j], origin);
      if (const double residual_sum = fit_patch(patch, design, degree); residual_sum < best)
        best = residual_sum;
      else
        patch.origins[j] = before;
    }
  }
  return patch.origins;
}

/// Small modes need as many points as large ones.
ProposalMixture equalize_weights(ProposalMixture mixture) {
  for (auto& one : mixture.components) one.weight += 0.5 / mixture.components.size();
  mixture.normalize();
  return mixture;
}

void append(Sample& sample, const Sample& more) {
  const Index count = more.points.rows(), total = sample.points.rows() + count;
  sample.points.conservativeResize(total, more.points.cols());
  sample.points.bottomRows(count) = more.points;
  for (Column Sample::* column :
       {&Sample::log_density, &Sample::log_volumes, &Sample::log_weights}) {
    (sample.*column).conservativeResize(total);
    (sample.*column).tail(count) = more.*column;
  }
}

/// One design for each mode. Points far below the top would only bend the polynomial.
std::vector<Design> split(const Sample& sample, const ProposalMixture& mixture, double depth) {
  const std::vector<int> modes = mixture.locate_modes(sample.points);
  std::vector<Design> designs;
  for (int mode = 0; mode <= std::ranges::max(modes); ++mode) {
    double maximum = -kInfinity;
    for (Index i = 0; i < std::ssize(modes); ++i)
      if (modes[i] == mode) maximum = std::max(maximum, sample.log_density[i]);
    std::vector<Index> rows;
    for (Index i = 0; i < std::ssize(modes); ++i)
      if (modes[i] == mode && sample.log_density[i] > maximum - depth) rows.push_back(i);
    if (rows.empty()) continue;
    const Column log_densities = select_rows(sample.log_density, rows),
                 logs = select_rows(sample.log_weights, rows);
    designs.push_back({select_rows(sample.points, rows), log_densities,
                       compute_exp(0.5 * (log_densities - maximum)),
                       compute_exp(logs - logs.maxCoeff())});
  }
  return designs;
}

/// Each point's part of the mean squared relative error.
Column compute_squared_errors(const Surrogate& surrogate, const Density& density,
                              const Sample& sample) {
  std::vector<Index> uncertain;
  Column logs = surrogate.values(sample.points, uncertain);
  for (const Index i : uncertain) logs[i] = sample.log_density[i];
  const double maximum = sample.log_weights.maxCoeff();
  const Column exact = sample.weights(),
               approximate = compute_exp(logs + sample.log_volumes - maximum);
  const Column squares = (approximate - exact).square() / approximate.max(exact).max(1e-300);
  return density.inside(sample.points).select(squares, 0) / exact.sum();
}

}  // namespace

double validate_surrogate(Surrogate& surrogate, const Density& density, const Sample& sample) {
  Matrix& validation_points = surrogate.validation_points;
  Column& squared_errors = surrogate.squared_errors;
  validation_points = sample.points,
  squared_errors = compute_squared_errors(surrogate, density, sample);
  std::vector<Index> significant_rows;
  for (Index i = 0; i < validation_points.rows(); ++i)
    if (squared_errors[i] > 1e-100) significant_rows.push_back(i);
  const Gaussian gaussian = Gaussian::of(validation_points, sample.weights());
  validation_points = select_rows(validation_points, significant_rows),
  squared_errors = select_rows(squared_errors, significant_rows);
  const Matrix t = (validation_points.rowwise() - gaussian.centre.transpose()) *
                   gaussian.sd().cwiseInverse().asDiagonal();
  const Column leverage = (1 + t.rowwise().squaredNorm().array() / t.cols()) / 2;
  return surrogate.relative_error = std::sqrt((squared_errors * leverage).sum());
}

Sample draw_validation_sample(const Density& density, const ProposalMixture& mixture) {
  return equalize_weights(mixture).draw(density, 2001, 0, 56 * mixture.count_modes(),
                                        kValidationWidening, true);
}

std::optional<Surrogate> fit_surrogate(const Density& density, const ProposalMixture& mixture,
                                       double accuracy, double points) {
  const Index d = density.size();
  const int modes = mixture.count_modes();
  const ProposalMixture even = equalize_weights(mixture);
  const double depth = 6 + d / 2.0 - std::log(accuracy), saving = points * (density.cost() - 400);
  Surrogate surrogate;
  surrogate.trust_radius = std::sqrt(2 * depth) + 0.7;
  Sample sample, check;
  std::vector<Vector> origins;
  double last = kInfinity,
         before = kInfinity;  // the relative error one degree, and one even degree, ago
  Index drawn_pairs = 0;
  for (int degree = 2; degree <= kMaxDegree; degree += d > 2 ? 1 : 2) {
    check_interrupt();
    const double terms = count_terms(d, degree);
    const Index pairs = modes * 8 * Index(std::max(terms, count_terms(d, d <= 4 ? 3 : 2)) / 7 + 2);
    const double cost = 2 * pairs * (density.cost() + terms * terms) + 2 * terms * points;
    if (terms > kMaxTerms || 2 * cost > saving) break;

    if (pairs > drawn_pairs)
      append(sample, even.draw(density, 2000, drawn_pairs, pairs - drawn_pairs, kWidening));
    if (!drawn_pairs) check = draw_validation_sample(density, mixture);
    drawn_pairs = pairs;

    surrogate.patches.clear();
    surrogate.min_log_density = kInfinity;
    const std::vector<Design> designs = split(sample, mixture, 2 * depth);
    for (std::size_t k = 0; k < designs.size(); ++k) {
      if (designs[k].points.rows() < terms + 5) return {};
      if (origins.size() <= k) origins.push_back(choose_origins(designs[k], density.feasible_set));
      Patch& patch = surrogate.patches.emplace_back();
      patch.origins = origins[k];
      if (!std::isfinite(fit_patch(patch, designs[k], degree))) return {};
      const Patch& first = surrogate.patches[0];
      const double wider = std::max(0.0, patch.frame.log_volume - first.frame.log_volume);
      surrogate.min_log_density = std::min(surrogate.min_log_density, first.level - wider - depth);
    }
    if (designs.empty()) break;
    const auto passes = [&] {
      // Least squares passed over the points at which the density is 0.
      return validate_surrogate(surrogate, density, check) < accuracy &&
             compute_squared_errors(surrogate, density, sample).sum() < accuracy * accuracy;
    };
    if (passes()) return surrogate;
    const double relative_error = surrogate.relative_error;
    if (relative_error > std::exchange(last, relative_error) / 2 && degree > 4) {
      // If what remains lies beyond the trust radius, all points there get exact values.
      surrogate.min_log_density = -kInfinity;
      if (passes()) return surrogate;
    }
    if (degree % 2 == 0) {
      if (degree > 4 && !(relative_error < before / 2)) break;
      before = relative_error;
    }
  }
  return {};
}

}  // namespace rootn::posterior
