#include "posterior/target/modes.hpp"

#include <algorithm>
#include <numbers>

#include "base/parallel.hpp"
#include "numerics/sobol.hpp"
#include "optimize/maximize.hpp"
#include "optimize/newton.hpp"
#include "posterior/target/log_barrier.hpp"

namespace rootn::posterior {
namespace {

constexpr std::size_t kMaxModes = 16;
constexpr double kNegligibleLogMass = -30;

/// A point close by that is strictly inside the feasible set.
Vector move_inside(const FeasibleSet& feasible_set, Vector point) {
  const auto off_bounds = [&] {
    for (Index j = 0; j < point.size(); ++j) {
      const double lower = feasible_set.lower[j], upper = feasible_set.upper[j];
      const auto gap = [&](double bound) {
        return 1e-6 * std::min(upper - lower, std::max(1.0, std::abs(bound)));
      };
      if (point[j] <= lower) point[j] = lower + gap(lower);
      if (point[j] >= upper) point[j] = upper - gap(upper);
    }
  };
  off_bounds();
  for (int sweep = 0; sweep < 20; ++sweep)
    for (Index k = 0; k < feasible_set.b.size(); ++k) {
      const Vector a = feasible_set.A.row(k);
      const double excess = a.dot(point) - feasible_set.b[k];
      if (excess < 0) continue;
      point -= (1.1 * excess + 1e-4 * a.cwiseAbs().dot(point.cwiseAbs())) / a.squaredNorm() * a;
      off_bounds();
    }
  return point;
}

/// The normal approximation at a maximum. Where the curvature misleads, as at a kink or on a flat
/// top, each axis is stretched until the density falls along it as a normal one does.
Gaussian shape_at(const LogBarrierObjective& target, const Optimum& optimum) {
  const Index d = target.size();
  const bool curved = optimum.hessian.size() && optimum.hessian.allFinite() &&
                      optimum.hessian.diagonal().cwiseAbs().minCoeff() > 1e-200;
  const Vector fallback_variances = (1e-2 * optimum.theta.array().abs() + 1e-6).square();
  Matrix axes = Gaussian(optimum.theta, curved ? positive_inverse(-optimum.hessian)
                                               : fallback_variances.asDiagonal())
                    .L;
  const double height = target.compute_value(optimum.theta);
  for (Index j = 0; j < d; ++j)
    for (int trial = 0, direction = 0; trial < 100; ++trial) {
      const Vector step = 0.5 * axes.col(j);
      const double above = target.compute_value(optimum.theta + step),
                   below = target.compute_value(optimum.theta - step);
      const double middle =
          above > -kInfinity && below > -kInfinity ? (above + below) / 2 : std::max(above, below);
      const int adjustment = height - middle > 0.6 ? -1 : std::abs(height - middle) < 0.03;
      if (!adjustment || adjustment == -direction) break;
      axes.col(j) *= (direction = adjustment) > 0 ? 2 : 0.5;
    }
  return {optimum.theta, transform_rows(axes, axes)};
}

/// The maxima of one contrast that are known so far.
class ModeSearch {
 public:
  ModeSearch(const Density& density, const Contrast& contrast)
      : density_(density), target_(density, contrast) {}

  void maximize_from(const Vector& start) {
    const Vector inside = move_inside(density_.feasible_set, start);
    if (start.allFinite() && target_.compute_value(inside) > -kInfinity)
      add_mode(maximize_newton(target_, density_.feasible_set, inside));
  }

  void search() { add_mode(search_generic(target_, density_.feasible_set)); }

  /// Tries points all over the window and around the best mode, and maximises from those outside
  /// the basin of every known mode.
  void scan(const FeasibleSet& window, int count, int max_failed_starts) {
    const Matrix points = scatter(window, count);
    const Vector log_densities = target_.compute_values(points);
    std::vector<Index> order;
    for (Index i = 0; i < count; ++i)
      if (log_densities[i] > -kInfinity) order.push_back(i);
    std::ranges::stable_sort(order, {}, [&](Index i) { return -log_densities[i]; });
    for (int left = max_failed_starts; const Index i : order) {
      check_interrupt();
      const Vector point = points.row(i);
      if (modes.size() >= 2 * kMaxModes || !left) break;
      if (is_in_known_basin(point, log_densities[i])) continue;
      const std::size_t known = modes.size();
      maximize_from(point);
      left -= modes.size() == known;
    }
    for (int i = 0; i < max_failed_starts / 2; ++i) maximize_from(points.row(i));
  }

  std::vector<PosteriorMode> modes;

 private:
  void add_mode(Optimum optimum, bool moved = false) {
    if (!optimum.theta.size() || optimum.status == Status::degenerate) return;
    const double height = target_.compute_value(optimum.theta);
    if (height == -kInfinity) return;
    const Vector image = density_.canonicalize(optimum.theta);
    if (image != optimum.theta && !moved) {
      Optimum again = maximize_newton(target_, density_.feasible_set, image);
      if (density_.canonicalize(again.theta) != again.theta) again.theta = image;
      return add_mode(std::move(again), true);
    }
    for (const PosteriorMode& mode : modes)
      if (mode.distance(optimum.theta) < 0.5 ||
          (!optimum.is_converged() && height < mode.log_density &&
           is_in_known_basin(optimum.theta, height)))
        return;
    modes.push_back({shape_at(target_, optimum), height});
    std::ranges::stable_sort(modes, std::ranges::greater(), &PosteriorMode::log_mass);
  }

  bool is_in_known_basin(const Vector& point, double height) const {
    return std::ranges::any_of(modes, [&](const PosteriorMode& mode) {
      return mode.log_density >= height &&
             target_.compute_value(point + 0.1 * (mode.centre - point)) >= height;
    });
  }

  /// The first half is uniform on the window where that is finite; the rest is Cauchy.
  Matrix scatter(const FeasibleSet& window, int count) const {
    Matrix points(count, target_.size());
    for (Index j = 0; j < points.cols(); ++j) {
      generate_sobol(0, j, 0, count, points.col(j).data());
      const double width = window.upper[j] - window.lower[j];
      const double centre =
          modes.empty() ? window.clamp(Vector::Zero(points.cols()))[j] : modes[0].centre[j];
      const double spread = modes.empty() ? 1 : 4 * modes[0].sd()[j];
      for (Index i = 0; i < count; ++i) {
        double& x = points(i, j);
        x = 2 * i < count && width < kInfinity
                ? window.lower[j] + x * width
                : centre + spread * std::tan(std::numbers::pi * (x - 0.5));
      }
    }
    return points;
  }

  const Density& density_;
  const LogBarrierObjective target_;
};

}  // namespace

std::vector<PosteriorMode> find_modes(const Density& density, const FeasibleSet& window,
                                      const Vector& start) {
  const std::unique_ptr<Contrast> coarse = density.contrast.create_subsample();
  const double cost = coarse ? coarse->estimate_evaluation_cost() : density.cost();
  const Index d = density.size();
  ModeSearch coarse_search(density, coarse ? *coarse : density.contrast),
      full_search(density, density.contrast);
  if (start.size()) coarse_search.maximize_from(start);
  if (coarse_search.modes.empty()) coarse_search.search();
  // A function of the user's may have modes of any width; a likelihood of many rows has broad
  // slopes.
  const bool dense = density.contrast.estimate_evaluation_cost() < 8000;
  coarse_search.scan(window,
                     cost > 4e5 ? 128
                     : !dense   ? 256
                     : d > 1    ? 2048
                                : 512,
                     d > 6 || cost > 4e5 ? 2 : 6);
  if (coarse) {
    if (start.size()) full_search.maximize_from(start);
    const bool only_the_start =
        coarse_search.modes.size() == 1 && full_search.modes.size() == 1 &&
        coarse_search.modes[0].distance(full_search.modes[0].centre) < 4 + d;
    for (const PosteriorMode& mode : coarse_search.modes)
      if (!only_the_start &&
          mode.log_density > coarse_search.modes[0].log_density + kNegligibleLogMass)
        full_search.maximize_from(mode.centre);
  }

  std::vector<PosteriorMode> modes;
  for (PosteriorMode& mode : coarse ? full_search.modes : coarse_search.modes) {
    mode.log_density = density.exact(mode.centre.transpose())[0];
    if (mode.log_density > -kInfinity) modes.push_back(mode);
  }
  if (modes.empty()) return modes;
  std::ranges::stable_sort(modes, std::ranges::greater(), &PosteriorMode::log_mass);
  std::erase_if(modes, [optimum = modes[0]](const PosteriorMode& mode) {
    const double leverage = 2 * std::log1p(optimum.distance(mode.centre));
    return mode.log_mass() - optimum.log_mass() + leverage < kNegligibleLogMass;
  });
  modes.resize(std::min(modes.size(), kMaxModes));
  return modes;
}

Vector mode_near(const Density& density, const PosteriorMode& mode, double barrier_weight) {
  const Vector point =
      maximize_newton(LogBarrierObjective(density, density.contrast, barrier_weight),
                      density.feasible_set, mode.centre)
          .theta;
  return density.exact(point.transpose())[0] >= mode.log_density ? point : mode.centre;
}

double log_marginal(const Density& density, const PosteriorMode& mode, Index j, double value) {
  FeasibleSet restricted = density.full_set;
  restricted.lower[density.block[j]] = restricted.upper[density.block[j]] = value;
  const Density rest(density.contrast, density.prior, restricted);
  Vector point = mode.centre;
  point[j] = value;
  if (!rest.size()) return density.exact(point.transpose())[0];
  const LogBarrierObjective target(rest, rest.contrast);
  const Optimum optimum =
      maximize_newton(target, rest.feasible_set, rest.extract(density.embed(point)));
  const double height = rest.exact(optimum.theta.transpose())[0];
  return height > -kInfinity ? height + shape_at(target, optimum).log_volume : height;
}

}  // namespace rootn::posterior
