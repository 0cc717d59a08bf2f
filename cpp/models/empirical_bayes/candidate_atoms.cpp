#include "models/empirical_bayes/candidate_atoms.hpp"

#include <algorithm>
#include <map>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/empirical_bayes/marginal_likelihood.hpp"
#include "numerics/legendre.hpp"

namespace rootn::eb {
namespace {

using legendre::Values;

struct Interpolant {
  double a, b;
  Values values;
};

/// Adds pieces that interpolate the block's contribution to D on [a, b].
struct Interpolation {
  const Likelihood& likelihood;
  const Block& block;
  const Vector ratios;
  const double accuracy;
  std::vector<Interpolant>& pieces;

  void interpolate(double a, double b) const {
    const bool coarse = accuracy > 1e-8;
    if (b < block.lower + coarse * block.margin[0] || a > block.upper - coarse * block.margin[1])
      return;
    const double middle = (a + b) / 2, distance = std::max(block.first - b, a - block.last);
    const bool divisible = a < middle && middle < b && b - a > block.width / 4;
    if (!divisible || b - a <= std::max((coarse ? 10 : 8) * block.width, 3 * distance)) {
      const Values theta = middle + (b - a) / 2 * legendre::get_nodes();
      const Values values = multiply_transposed(
          likelihood.values(block, {theta.data(), legendre::kNodeCount}), ratios);
      if (!divisible || !(legendre::estimate_error(values) > accuracy * ratios.sum()))
        return pieces.push_back({a, b, values});
    }
    interpolate(a, middle);
    interpolate(middle, b);
  }
};

/// Scans D from left to right, and keeps the maxima whose prominence exceeds rounding error.
class MaximumScanner {
 public:
  explicit MaximumScanner(double prominence) : prominence_(prominence) {}

  void scan(const Interpolant& piece) {
    if (piece.values.maxCoeff() < 0.5) return visit({piece, 0, 0});
    const Values series = legendre::compute_series(piece.values);
    for (int part = 0; part < 3; ++part) {
      const Values t = Values::LinSpaced(-1 + part * 2.0 / 3, -1 + (part + 1) * 2.0 / 3);
      const Values D = legendre::evaluate_series(series.data(), t);
      for (int i = 0; i < legendre::kNodeCount; ++i) visit({piece, t[i], D[i]});
    }
  }

  std::vector<GradientMaximum> finish() {
    if (is_increasing_ && best_.D > 0) store_maximum();
    return std::move(maxima_);
  }

 private:
  struct Point {
    const Interpolant& piece;
    double t, D;
  };

  void visit(const Point& point) {
    if (is_increasing_ && point.D < best_.D - prominence_)
      store_maximum(), is_increasing_ = false, floor_ = point.D;
    floor_ = std::min(floor_, point.D);
    if (!is_increasing_ && point.D > floor_ + prominence_) is_increasing_ = true, best_.D = -1;
    // A plateau at either end of the range has its maximum at that end.
    const bool at_start = maxima_.empty() && best_.t == -1 && best_.D == start_;
    if (is_increasing_ && point.D > best_.D + (at_start ? prominence_ : -1e-15)) {
      best_ = {point.piece, point.t, point.D};
      if (start_ < 0) start_ = point.D;
    }
  }

  /// Refines the best point by successive parabolic interpolation.
  void store_maximum() {
    const auto& [a, b, values] = best_.piece;
    const Values series = legendre::compute_series(values);
    const auto at = [&](double t) { return legendre::evaluate_series(series.data(), t); };
    double t = best_.t;
    for (const double step : {1e-2, 1e-3, 1e-4}) {
      const double left = at(t - step), right = at(t + step),
                   second_difference = 2 * at(t) - left - right;
      if (second_difference > 1e-14)
        t += std::clamp(step * (right - left) / (2 * second_difference), -0.02, 0.02);
      t = std::clamp(t, -1.02, 1.02);
    }
    maxima_.push_back({t == -1 ? a : t == 1 ? b : (a + b) / 2 + (b - a) / 2 * t, at(t)});
  }

  struct Best {
    Interpolant piece;
    double t = 0, D = -1;
  } best_;
  double prominence_, floor_ = 0, start_ = -1;
  bool is_increasing_ = true;
  std::vector<GradientMaximum> maxima_;
};

/// Keyed by (a, -b), so that each interval comes before those inside it.
using Tree = std::map<std::pair<double, double>, Values>;

void scan_tree(Interpolant piece, Tree::const_iterator& next, const Tree& tree,
               MaximumScanner& scanner) {
  const auto [a, b] = std::pair(piece.a, piece.b);
  if (next != tree.end() && next->first == std::pair(a, -b)) piece.values += next++->second;
  if (next == tree.end() || next->first.first >= b) return scanner.scan(piece);
  scan_tree({a, (a + b) / 2, legendre::interpolate_half(piece.values, 0)}, next, tree, scanner);
  scan_tree({(a + b) / 2, b, legendre::interpolate_half(piece.values, 1)}, next, tree, scanner);
}

}  // namespace

std::vector<GradientMaximum> find_candidate_atoms(const Likelihood& likelihood,
                                                  const Vector& ratios, double accuracy) {
  accuracy += likelihood.noise;
  const auto& blocks = likelihood.blocks;
  std::vector<std::vector<Interpolant>> pieces(blocks.size());
  parallel_for(blocks.size(), 2000.0 * ratios.size(), [&](Index k) {
    check_interrupt();
    Interpolation{likelihood, blocks[k], ratios.segment(blocks[k].begin, blocks[k].count), accuracy,
                  pieces[k]}
        .interpolate(likelihood.lower, likelihood.upper);
  });
  Tree tree;
  for (const auto& list : pieces)
    for (const auto& [a, b, values] : list)
      tree.try_emplace({a, -b}, Values::Zero()).first->second += values;

  MaximumScanner scanner(accuracy / 30);
  auto next = tree.cbegin();
  scan_tree({likelihood.lower, likelihood.upper, Values::Zero()}, next, tree, scanner);
  std::vector<GradientMaximum> maxima = scanner.finish();
  for (GradientMaximum& maximum : maxima)
    maximum.theta = std::clamp(maximum.theta, likelihood.lower, likelihood.upper);
  if (const auto theta = likelihood.null_theta)
    maxima.push_back(
        {*theta, evaluate_gradient_function(likelihood, ratios, Vector::Constant(1, *theta))[0]});
  std::ranges::sort(maxima, {}, &GradientMaximum::theta);
  return maxima;
}

}  // namespace rootn::eb
