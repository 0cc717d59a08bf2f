#include "models/diffusion/least_deviations.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "optimize/line_search.hpp"

namespace rootn::sde {
namespace {

using Pair = Eigen::Vector2d;

/// The best line of one slope.
struct Line {
  double slope, intercept, loss, derivative;  // the last is a subgradient of the loss in the slope
};

/// Minimises sum w |y - intercept - slope x| exactly, within bounds on the two. With the intercept
/// at a weighted median, the loss is convex and piecewise linear in the slope, so cutting planes
/// end at its lowest corner.
class MedianRegression {
 public:
  MedianRegression(const Vector& x, const Vector& y, const Vector& w, const Pair& lower,
                   const Pair& upper)
      : x_(x), y_(y), w_(w), lower_(lower), upper_(upper), half_(w.sum() / 2), points_(x.size()) {}

  /// `initial_step` estimates the distance from the slope `start` to the optimum.
  Line minimize(double start, double initial_step) {
    Line near = fit_intercept(start), far = near;
    for (; near.derivative * far.derivative > 0; initial_step *= 4) {
      near = far;
      const double slope = std::clamp(near.slope - std::copysign(initial_step, near.derivative),
                                      lower_[1], upper_[1]);
      if (slope == near.slope && (slope == lower_[1] || slope == upper_[1])) return near;
      far = fit_intercept(slope);
    }
    if (!far.derivative) return far;
    auto [low, high] = near.derivative < 0 ? std::pair(near, far) : std::pair(far, near);
    for (int iteration = 0; iteration < 200; ++iteration) {
      const double width = high.slope - low.slope;
      const double offset =
          (low.loss - high.loss + high.derivative * width) / (high.derivative - low.derivative);
      if (!(offset > 0 && offset < width)) break;
      const Line line = fit_intercept(low.slope + offset);
      if (line.loss <= (low.loss + low.derivative * offset) * (1 + 1e-15)) return line;
      (line.derivative < 0 ? low : high) = line;
    }
    return low.loss < high.loss ? low : high;
  }

 private:
  struct Point {
    double residual, weight;
  };

  Line fit_intercept(double slope) {
    check_interrupt();
    residuals_ = y_ - slope * x_;
    const double median = compute_weighted_median(),
                 intercept = std::clamp(median, lower_[0], upper_[0]);
    const auto errors = residuals_.array() - intercept;
    const auto w = w_.array(), x = x_.array();
    signed_ = (errors > 0).select(w, 0.0) - (errors < 0).select(w, 0.0);
    Line line{slope, intercept, (signed_.array() * errors).sum(), -signed_.dot(x_)};
    if (intercept != median) return line;
    // Points on the line share whatever sign balances the intercept.
    double tied = 0, tied_moment = 0;
    for (Index i = 0; i < x_.size(); ++i)
      if (residuals_[i] == median) tied += w[i], tied_moment += w[i] * x[i];
    line.derivative += signed_.sum() * tied_moment / tied;
    return line;
  }

  /// Quickselect, by weight. Its partitions do not branch.
  double compute_weighted_median() {
    for (Index i = 0; i < x_.size(); ++i) points_[i] = {residuals_[i], w_[i]};
    Point *begin = points_.data(), *end = begin + points_.size();
    const auto move_to_front = [&](Point* from, auto predicate) {
      double weight = 0;
      Point* next = from;
      for (Point* p = from; p < end; ++p) {
        const Point point = *p;
        const bool is_selected = predicate(point.residual);
        *p = *next, *next = point;
        next += is_selected, weight += is_selected * point.weight;
      }
      return std::pair(next, weight);
    };
    for (double target_weight = half_;;) {
      double sample[9];
      for (int k = 0; k < 9; ++k) sample[k] = begin[(end - begin) * k / 9].residual;
      std::nth_element(sample, sample + 4, sample + 9);
      const double pivot = sample[4];
      auto [middle, below] = move_to_front(begin, [&](double r) { return r < pivot; });
      if (middle == begin) {  // The pivot is the minimum: partition its ties.
        std::tie(middle, below) = move_to_front(begin, [&](double r) { return r <= pivot; });
        if (below >= target_weight || middle == end || middle == begin) return pivot;
      }
      if (below >= target_weight)
        end = middle;
      else
        begin = middle, target_weight -= below;
    }
  }

  const Vector &x_, &y_, &w_;
  Pair lower_, upper_;
  double half_;
  Vector residuals_, signed_;
  std::vector<Point> points_;
};

/// Portnoy and Koenker's preprocessing. Points far from a subsample's line keep the sign of their
/// residual, so each side is aggregated into one point. If a sign changes, the band is widened.
Line median_regression(const Vector& x, const Vector& y, const Vector& w, const Pair& lower,
                       const Pair& upper, double initial_step) {
  const Index n = x.size(), stride = std::cbrt(n) / 1.5;
  if (n < 2000) return MedianRegression(x, y, w, lower, upper).minimize(0, initial_step);
  const auto sample_rows = Eigen::seq(0, n - 1, stride);
  const Vector xs = x(sample_rows), ys = y(sample_rows), ws = w(sample_rows);
  const Line pilot = median_regression(xs, ys, ws, lower, upper, initial_step * std::sqrt(stride));

  // The pilot's error grows with the distance from the middle of the points.
  const double middle = ws.dot(xs) / ws.sum();
  const double spread = ws.dot((xs.array() - middle).abs().matrix()) / ws.sum() + 1e-300;
  const Vector distances = (y.array() - pilot.intercept - pilot.slope * x.array()) /
                           (1 + (x.array() - middle).abs() / (2 * spread));
  Vector sizes = distances(sample_rows).cwiseAbs();
  for (Index rank = 3 * std::sqrt(sizes.size()); rank < sizes.size() / 2; rank *= 3) {
    std::nth_element(sizes.begin(), sizes.begin() + rank, sizes.end());
    const double band = sizes[rank];
    std::vector<Index> near;
    Eigen::Array3d sides[3] = {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}};  // below, within and above
    for (Index i = 0; i < n; ++i) {
      const int side = 1 + (distances[i] > band) - (distances[i] < -band);
      sides[side] += w[i] * Eigen::Array3d(x[i] - middle, y[i], 1);
      if (side == 1) near.push_back(i);
    }
    if (!sides[0][2] || !sides[2][2]) break;
    Vector xr(near.size() + 2), yr(xr.size()), wr(xr.size());
    xr << x(near), middle + sides[0][0] / sides[0][2], middle + sides[2][0] / sides[2][2];
    yr << y(near), sides[0][1] / sides[0][2], sides[2][1] / sides[2][2];
    wr << w(near), sides[0][2], sides[2][2];
    const Line line =
        MedianRegression(xr, yr, wr, lower, upper).minimize(pilot.slope, 4 * initial_step);
    bool crossed = false;
    for (Index i = 0; i < n; ++i) {
      const bool far = std::abs(distances[i]) > band;
      const bool flipped = (y[i] - line.intercept - line.slope * x[i]) * distances[i] < 0;
      crossed |= far & flipped;
    }
    if (!crossed) return line;
  }
  return MedianRegression(x, y, w, lower, upper).minimize(pilot.slope, initial_step);
}

/// (1 - exp(-z)) / z, and its logarithm's derivative.
double compute_decay_ratio(double z) { return z ? -std::expm1(-z) / z : 1; }
double compute_decay_log_derivative(double z) {
  return std::abs(z) < 1e-4 ? z / 12 - 0.5 : 1 / std::expm1(z) - 1 / z;
}

}  // namespace

Pair least_deviations(const Vector& x, const Vector& dx, const Vector& h, const Vector& w,
                      const Pair& lower, const Pair& upper) {
  const double n = x.size(), centre = w.dot(x) / w.sum();
  const double initial_step =
      w.dot(dx.cwiseAbs()) / w.dot((x.array() - centre).abs().matrix()) / std::sqrt(n);
  const auto clamp = [&](const Pair& theta) -> Pair {
    return theta.cwiseMax(lower).cwiseMin(upper);
  };
  if (h.minCoeff() == h.maxCoeff()) {
    const Pair far(kInfinity, kInfinity);
    const Line line = median_regression(x, dx, w, -far, far, initial_step);
    const double rate = -std::log1p(line.slope) / h[0];
    const Pair theta(line.intercept / (h[0] * compute_decay_ratio(rate * h[0])), rate);
    if (theta.allFinite() ? clamp(theta) == theta : upper[1] == kInfinity) return theta;
  }

  // Gauss-Newton: each step is a regression, halved until the loss falls.
  Vector span(x.size());
  const auto loss = [&](const Pair& theta) {
    span = h.unaryExpr([&](double step) { return step * compute_decay_ratio(theta[1] * step); });
    return w.dot((dx.array() - (theta[0] - theta[1] * x.array()) * span.array()).abs().matrix());
  };
  Pair theta = clamp({0, 0});
  double min_loss = loss(theta);
  for (int iteration = 0; iteration < 100; ++iteration) {
    const Vector drift = theta[0] - theta[1] * x.array();
    const Vector span_derivative = h.unaryExpr(
        [&](double step) { return step * compute_decay_log_derivative(theta[1] * step); });
    const Vector rate_derivative = drift.cwiseProduct(span_derivative) - x,
                 target = dx.cwiseQuotient(span) - drift;
    const Vector weights = w.cwiseProduct(span);
    const Line line = median_regression(rate_derivative, target, weights, lower - theta,
                                        upper - theta, initial_step / h.mean());
    if (!(line.loss < min_loss * (1 - 1e-13))) return theta;
    Pair step;
    const auto try_length = [&](double length) {
      step = length * Pair(line.intercept, line.slope);
      return Trial{min_loss - loss(theta + step)};
    };
    if (!search_line({.contraction = 0.5, .max_trials = 31}, try_length)) return theta;
    const double previous_loss = std::exchange(min_loss, loss(theta = clamp(theta + step)));
    if (theta[1] * h.minCoeff() > 30) break;
    if (previous_loss - min_loss < 1e-7 * min_loss / n)
      return theta;  // far less than a standard error
  }
  return {kNaN, kNaN};
}

void autoregress(const RowMatrix& decays, Eigen::Ref<RowMatrix> values) {
  for (Index k = 0; k < values.rows(); ++k)
    for (Index i = 1; i < values.cols(); ++i) values(k, i) += decays(k, i - 1) * values(k, i - 1);
}

}  // namespace rootn::sde
