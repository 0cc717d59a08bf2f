// Posteriors under a prior with a density. The prior's panels, cut at the likelihood's mode and at
// the threshold, are taken in order of an upper bound on their mass, and halved until smooth.
// Most halves are pruned by their bound and never evaluated. `refine_panels` evaluates both, which
// is up to twice as slow here.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.hpp"
#include "models/empirical_bayes/posterior.hpp"
#include "numerics/legendre.hpp"
#include "simd/math.hpp"

namespace rootn::eb {
namespace {

using legendre::kNodeCount;
using legendre::Values;

/// The nodes, then both ends and the middle.
using Probe = Eigen::Array<double, kNodeCount + 8, 1>;
constexpr int kLeft = kNodeCount, kMiddle = kNodeCount + 1, kRight = kNodeCount + 2;
constexpr int kMaxPieces = 2000;  // for one unit
constexpr int kBatch = 14;        // panels queued at a time
constexpr Index kUnitsPerTask = 256;

/// What all units share.
struct Prior {
  explicit Prior(const DensityTable& table) : edges(table.edges) {
    probe.setZero();
    probe.head<kNodeCount>() = legendre::get_nodes();
    probe[kLeft] = -1, probe[kRight] = 1;
    for (Index k = 0; k < table.values.rows(); ++k) {
      series.push_back(legendre::compute_series(table.values.row(k).transpose().array()));
      logs.push_back(legendre::evaluate_series(series[k].data(), probe));
      bounds.push_back(logs[k].maxCoeff() + std::log(edges[k + 1] - edges[k]));
    }
    const auto take_larger = [](double a, double b) { return std::max(a, b); };
    before.resize(bounds.size()), after.resize(bounds.size());
    std::exclusive_scan(bounds.begin(), bounds.end(), before.begin(), -kInfinity, take_larger);
    std::inclusive_scan(bounds.rbegin(), bounds.rend(), after.rbegin(), take_larger);
  }

  Probe log_density(Index k, double a, double b) const {
    if (a == edges[k] && b == edges[k + 1]) return logs[k];
    const double length = edges[k + 1] - edges[k];
    return legendre::evaluate_series<Probe>(
        series[k].data(), ((a - edges[k]) + (b - edges[k + 1]) + (b - a) * probe) / length);
  }

  const Vector& edges;
  Probe probe;
  std::vector<Values> series;
  std::vector<Probe> logs;
  std::vector<double> bounds;         // on the logarithm of each panel's mass
  std::vector<double> before, after;  // the largest of those on each side of an edge
};

struct Interval {
  double bound;  // on the logarithm of its mass
  double a, b;
  Index panel;
  int tail_side;  // -1 or 1 for all the panels on that side of an edge
  bool operator<(const Interval& other) const { return bound < other.bound; }
};

struct Piece {
  double a, b, level;  // The density is exp(level) times `density`, per half of the length.
  Values density, lambda;
  double mass;
};

class Integrator {
 public:
  Integrator(const Tape& tape, const Prior& prior, double cut, const double* row)
      : evaluator_(tape, row), prior_(prior), cut_(cut) {}

  void integrate(const double* row, double centre, double width) {
    evaluator_.set_inputs(row);
    centre_ = centre, width_ = width;
    const Index near = std::upper_bound(prior_.edges.begin() + 1, prior_.edges.end() - 1, centre) -
                       prior_.edges.begin();
    queue_panels(near - kBatch / 2, near + kBatch / 2, true, true);
    pieces_.clear();
    double max_log_mass[2] = {-kInfinity,
                              -kInfinity};  // log of the largest mass on each side of the cut
    for (int visits = 0; !queue_.empty();) {
      std::pop_heap(queue_.begin(), queue_.end());
      const Interval next = queue_.back();
      queue_.pop_back();
      double& side = max_log_mass[next.a >= cut_];
      const double all = std::max(max_log_mass[0], max_log_mass[1]);
      const double smaller_log_mass = std::min(side, max_log_mass[next.b > cut_]);
      if (!(next.bound > std::max(all - 700, std::min(all - 25, smaller_log_mass - 15)))) continue;
      if (next.tail_side < 0) {
        queue_panels(next.panel - kBatch, next.panel, true, false);
      } else if (next.tail_side > 0) {
        queue_panels(next.panel, next.panel + kBatch, false, true);
      } else {
        // The integral's relative error is about the square of the interpolant's.
        refine(next, std::min(all - 14, side - 8), ++visits < kMaxPieces, side);
      }
    }
  }

  void summarize(const Summaries& out, Index i) {
    double level = -kInfinity, total = 0, mean = 0, variance = 0;
    for (const Piece& piece : pieces_) level = std::max(level, piece.level);
    for (Piece& piece : pieces_) {
      const double factor = std::exp(piece.level - level);
      piece.density *= factor;
      total += piece.mass *= factor;
      mean += (legendre::get_weights() * piece.density * piece.lambda).sum();
    }
    mean /= total;
    double side_mass[2] = {0, 0}, beyond[2] = {0, 0};
    for (const Piece& piece : pieces_) {
      const Values masses = legendre::get_weights() * piece.density;
      variance += (masses * (piece.lambda - mean).square()).sum();
      beyond[piece.a >= cut_] += (masses * (piece.lambda - out.threshold).abs()).sum();
      side_mass[piece.a >= cut_] += piece.mass;
    }
    const auto write = [&](double* column, double value) {
      if (column) column[i] = value;
    };
    write(out.log_marginal, level + std::log(total));
    write(out.mean, mean);
    write(out.sd, std::sqrt(variance / total));
    write(out.above, side_mass[1] / (side_mass[0] + side_mass[1]));
    write(out.below, side_mass[0] / (side_mass[0] + side_mass[1]));
    write(out.excess, beyond[1] / total);
    write(out.shortfall, beyond[0] / total);
    if (!out.lower) return;
    order_.clear();
    for (const Piece& piece : pieces_) order_.push_back(&piece);
    std::ranges::sort(order_, {}, &Piece::a);
    write(out.lower, quantile(out.tail * total));
    write(out.upper, quantile((1 - out.tail) * total));
  }

 private:
  void push(const Interval& interval) {
    if (!(interval.bound > -kInfinity)) return;
    queue_.push_back(interval);
    std::push_heap(queue_.begin(), queue_.end());
  }

  /// Queues panels [first, last) in intervals on which the likelihood is monotone, or nearly, so
  /// that its ends bound it. What lies further out, on the sides asked for, waits as one interval.
  void queue_panels(Index first, Index last, bool left, bool right) {
    const Vector& edges = prior_.edges;
    first = std::max<Index>(first, 0), last = std::min(last, edges.size() - 1);
    points_.assign(&edges[first], &edges[last] + 1);
    const auto insert = [&](double theta, double min_distance) {
      const auto after = std::ranges::upper_bound(points_, theta);
      if (after != points_.begin() && after != points_.end() &&
          std::min(*after - theta, theta - after[-1]) > min_distance)
        points_.insert(after, theta);
    };
    insert(cut_, 0);
    insert(centre_, 2 * width_);
    insert(centre_ - 9 * width_, 3 * width_);
    insert(centre_ + 9 * width_, 3 * width_);

    const double* column = points_.data();
    const int count = points_.size();
    evaluator_.run_block(&column, 0, count);
    const double* logs = evaluator_.get_row_output(0);
    constexpr double kSlack = 3;
    for (Index j = 0, k = first; j + 1 < count; ++j) {
      k += points_[j] == edges[k + 1];
      const double max_log_value = std::fmax(logs[j], logs[j + 1]) + kSlack;
      push({max_log_value + prior_.bounds[k], points_[j], points_[j + 1], k, 0});
    }
    if (left && first > 0)
      push({logs[0] + kSlack + prior_.before[first], edges[0], edges[first], first, -1});
    if (right && last < edges.size() - 1)
      push({logs[count - 1] + kSlack + prior_.after[last], edges[last], kInfinity, last, 1});
  }

  void refine(const Interval& interval, double log_tolerance, bool may_split,
              double& max_log_mass) {
    const auto [bound, a, b, k, tail_side] = interval;
    const double middle = (a + b) / 2, log_half = std::log((b - a) / 2);
    const Probe theta = middle + (b - a) / 2 * prior_.probe;
    const double* column = theta.data();
    evaluator_.run_block(&column, 0, theta.size());
    const Probe raw = Eigen::Map<const Probe>(evaluator_.get_row_output(0));
    const Probe likelihood = (raw == raw).select(raw, -kInfinity);
    const Probe prior = prior_.log_density(k, a, b), logs = likelihood + prior;
    const double max_log_density = logs.maxCoeff();
    if (!std::isfinite(max_log_density)) return;

    Piece piece{a,
                b,
                max_log_density + log_half,
                (logs.head<kNodeCount>() - max_log_density).max(-300),
                Eigen::Map<const Values>(evaluator_.get_row_output(1)),
                0};
    for (int i = 0; i < kNodeCount; i += simd::kLanes)
      simd::store(&piece.density[i], simd::exp(simd::load(&piece.density[i])));
    piece.mass = (legendre::get_weights() * piece.density).sum();
    const bool is_mode_missed = piece.density.maxCoeff() < 0.5;
    const double error = is_mode_missed ? 1 : legendre::estimate_error(piece.density);
    const double rounding = 1e-14 * std::abs(max_log_density);
    if (!may_split || error < (1e-7 + rounding) * piece.mass || rounding > 1 || middle <= a ||
        middle >= b || std::log(error) + piece.level < log_tolerance) {
      max_log_mass = std::max(max_log_mass, piece.level + std::log(piece.mass));
      return pieces_.push_back(piece);
    }
    for (const int side : {0, 1}) {
      const double max_log_value =
          std::max({logs.segment<kNodeCount / 2>(side * kNodeCount / 2).maxCoeff(), logs[kMiddle],
                    logs[side ? kRight : kLeft]});
      // Between probes, a sharp mode can rise far above them.
      const double slack =
          std::min(1 + 0.1 * (max_log_density - logs.minCoeff()), bound - max_log_value - log_half);
      push({max_log_value + log_half + slack, side ? middle : a, side ? b : middle, k, 0});
    }
  }

  double quantile(double mass) const {
    for (const Piece* piece : order_) {
      if (mass <= piece->mass)
        return piece->a +
               (piece->b - piece->a) / 2 * (1 + legendre::invert_integral(piece->density, mass));
      mass -= piece->mass;
    }
    return order_.empty() ? kNaN : order_.back()->b;
  }

  Evaluator evaluator_;
  const Prior& prior_;
  double cut_, centre_ = 0, width_ = 0;
  std::vector<double> points_;
  std::vector<Interval> queue_;
  std::vector<Piece> pieces_;
  std::vector<const Piece*> order_;
};

}  // namespace

void density_posterior(const Tape& tape, const Table& table, const double* centres,
                       const double* widths, const DensityTable& density, double cut,
                       const Summaries& out) {
  const Prior prior(density);
  parallel_for((table.rows + kUnitsPerTask - 1) / kUnitsPerTask, 4e4 * table.rows, [&](Index task) {
    check_interrupt();
    std::vector<double> row(table.columns.size());
    Integrator integrator(tape, prior, cut, row.data());
    for (Index i = task * kUnitsPerTask; i < std::min(table.rows, (task + 1) * kUnitsPerTask);
         ++i) {
      for (std::size_t j = 0; j < row.size(); ++j) row[j] = table.columns[j][i];
      integrator.integrate(row.data(), centres[i], widths[i]);
      integrator.summarize(out, i);
    }
  });
}

}  // namespace rootn::eb
