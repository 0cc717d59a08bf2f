#include "models/empirical_bayes/likelihood.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/linear_algebra.hpp"
#include "base/parallel.hpp"
#include "models/empirical_bayes/compression.hpp"
#include "numerics/array_math.hpp"

namespace rootn::eb {
namespace {

constexpr Index kBlockRows = 256;
constexpr double kBlockSpan = 24;  // widths
constexpr double kNegligible = 1e-18;
constexpr double kKernelRadius = 7.2;  // sds

/// asinh(ratio sinh(x)), without overflow.
double scale_sinh(double x, double ratio) {
  if (std::abs(x) > 300) return x + std::copysign(1.0, x) * std::log(ratio);
  return std::asinh(ratio * std::sinh(x));
}

/// Nodes for the trapezoid rule: `fine` apart around `origin`, and up to `coarse` apart far away.
struct Lattice {
  static constexpr double kNodesPerLogSpacing =
      50;  // nodes over which the spacing changes by a factor e
  double origin, fine, coarse;

  double node(double k) const {
    return origin +
           kNodesPerLogSpacing * coarse * scale_sinh(k / kNodesPerLogSpacing, fine / coarse);
  }
  double number(double theta) const {
    return kNodesPerLogSpacing *
           scale_sinh((theta - origin) / (kNodesPerLogSpacing * coarse), coarse / fine);
  }
  double spacing(double k) const {
    const double r = fine / coarse,
                 s = r * std::sinh(std::min(std::abs(k) / kNodesPerLogSpacing, 300.0));
    return coarse * std::sqrt((r * r + s * s) / (1 + s * s));
  }
};

}  // namespace

FormulaLikelihood::FormulaLikelihood(Tape value, Tape derivatives, const Table& table,
                                     const double* weights, const RowModes& modes, double lower,
                                     double upper, double noise)
    : value_(std::move(value)), derivatives_(std::move(derivatives)) {
  this->lower = lower, this->upper = upper, this->noise = noise;
  const Index n = table.rows;
  const Cells cells(modes, n);
  const auto gather = [&](const double* from, double* to) {
    for (Index i = 0; i < n; ++i) to[i] = from[cells.order[i]];
  };
  source_rows.assign(cells.order.begin(), cells.order.end());
  columns_.resize(n, table.columns.size());
  for (Index j = 0; j < columns_.cols(); ++j) gather(table.columns[j], &columns_(0, j));
  row_weights.resize(n), centres.resize(n);
  gather(weights, row_weights.data());
  gather(modes.centre, centres.data());
  row_weights /= row_weights.sum();

  for (std::size_t k = 0; k < cells.bands.size(); ++k) {
    bool new_band = !k || cells.bands[k] != cells.bands[k - 1];
    for (Index i = cells.starts[k]; i < cells.starts[k + 1]; ++i, new_band = false) {
      const double centre = centres[i], width = modes.width[cells.order[i]];
      if (new_band || blocks.back().count == kBlockRows ||
          centre - blocks.back().first > kBlockSpan * width)
        blocks.push_back({i, 0, centre, centre, width, 0, 0, {0, 0}});
      Block& block = blocks.back();
      ++block.count;
      block.first = std::min(block.first, centre);
      block.last = std::max(block.last, centre);
      block.width = std::min(block.width, width);
    }
  }
  parallel_for(blocks.size(), 200.0 * n, [&](Index k) {
    for (const int direction : {-1, 1}) find_window(blocks[k], direction);
  });
}

/// Steps outward until the block's likelihoods are negligible, or far beyond the range of theta.
void FormulaLikelihood::find_window(Block& block, int direction) const {
  const double from = direction < 0 ? block.first : block.last;
  const double max_distance = (direction < 0 ? from - lower : upper - from) + 40 * block.width;
  double& end = direction < 0 ? block.lower : block.upper;
  end = direction * kInfinity;
  double small_value_distance = kInfinity;
  for (double distance = 7 * block.width; distance < max_distance; distance *= 1.25) {
    const double theta = from + direction * distance,
                 max_value = values(block, {&theta, 1}).maxCoeff();
    if (max_value < 1e-9) small_value_distance = std::min(small_value_distance, distance);
    if (max_value > kNegligible) continue;
    end = theta, block.margin[direction > 0] = distance - small_value_distance;
    return;
  }
}

Matrix FormulaLikelihood::values(const Block& block, Points theta) const {
  return run(value_, block, theta);
}

Matrix FormulaLikelihood::derivatives(const Block& block, Points theta) const {
  return run(derivatives_, block, theta);
}

Matrix FormulaLikelihood::run(const Tape& tape, const Block& block, Points theta) const {
  const Index outputs = tape.row_outputs.size();
  Matrix out(block.count, outputs * theta.size());
  if (theta.empty()) return out;
  std::vector<const double*> columns;
  for (Index j = 0; j < columns_.cols(); ++j) columns.push_back(&columns_(block.begin, j));
  Evaluator evaluator(tape, theta.data());
  for (std::size_t j = 0; j < theta.size(); ++j) {
    evaluator.set_inputs(&theta[j]);
    for (Index i = 0; i < block.count; i += evaluator.get_block_size()) {
      const int count = std::min<Index>(evaluator.get_block_size(), block.count - i);
      evaluator.run_block(columns.data(), i, count);
      for (Index k = 0; k < outputs; ++k) {
        // NaN is 0 times infinity, at the end of theta's range.
        copy_without_nan(evaluator.get_row_output(k), count, &out(i, j * outputs + k));
      }
    }
  }
  return out;
}

GaussianConvolvedLikelihood::GaussianConvolvedLikelihood(const Likelihood& base, double tau)
    : Likelihood(base), base_(base), tau_(tau) {
  noise += 1e-9;
  for (Block& block : blocks) {
    const double width = std::hypot(block.width, tau);
    block.scale = width / block.width;
    offset -= row_weights.segment(block.begin, block.count).sum() * std::log(block.scale);
    block.width = width;
    block.lower -= kKernelRadius * tau;
    block.upper += kKernelRadius * tau;
  }
}

Matrix GaussianConvolvedLikelihood::values(const Block& block, Points mu) const {
  const Block& inner = base_.blocks[&block - blocks.data()];
  const double fine = 0.85 * inner.width * std::min(tau_ / block.width, 0.45);
  const Lattice lattice{(inner.first + inner.last) / 2, fine, 0.85 * tau_};

  // Each mu needs a run of nodes. The points ascend, so neighbours share theirs.
  std::vector<double> nodes, spacings;
  std::vector<std::pair<Index, Index>> runs;
  double next = -kInfinity;
  for (const double point : mu) {
    const auto number = [&](double theta) {
      return std::ceil(lattice.number(std::clamp(theta, inner.lower, inner.upper)));
    };
    const double begin = number(point - kKernelRadius * tau_);
    const double count = std::min(number(point + kKernelRadius * tau_) - begin, 1e4);
    const Index start = std::ssize(nodes) - Index(std::max(0.0, next - begin));
    for (Index k = std::ssize(nodes) - start; k < count; ++k) {
      nodes.push_back(lattice.node(begin + k));
      spacings.push_back(lattice.spacing(begin + k));
      next = begin + k + 1;
    }
    runs.emplace_back(start, count);
  }

  const Matrix base = base_.values(inner, nodes);
  const double scale = block.scale / (tau_ * std::sqrt(2 * std::numbers::pi));
  Matrix out(block.count, mu.size());
  for (std::size_t j = 0; j < mu.size(); ++j) {
    const auto [start, count] = runs[j];
    using View = Eigen::Map<const Eigen::ArrayXd>;
    const Vector kernel =
        scale * View(spacings.data() + start, count) *
        compute_exp(-0.5 * ((View(nodes.data() + start, count) - mu[j]) * (1 / tau_)).square());
    out.col(j) = multiply_vector(base.middleCols(start, count), kernel);
  }
  return out;
}

PointMassLikelihood::PointMassLikelihood(const Likelihood& base, double null_theta,
                                         const Vector& null_values)
    : Likelihood(base), base_(base), null_values_(null_values(source_rows)) {
  this->null_theta = null_theta;
}

Matrix PointMassLikelihood::values(const Block& block, Points theta) const {
  Matrix out = base_.values(base_.blocks[&block - blocks.data()], theta);
  if (const auto match = std::ranges::find(theta, *null_theta); match != theta.end())
    out.col(match - theta.begin()) = block.scale * null_values_.segment(block.begin, block.count);
  return out;
}

}  // namespace rootn::eb
