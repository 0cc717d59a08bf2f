#include "distributions/integrator.hpp"

#include <algorithm>

#include <cmath>

#include "base/parallel.hpp"
#include "numerics/quadrature.hpp"

namespace rootn {
namespace {

using Nodes = KronrodRule::Values;

constexpr double kNegligible = 1e-18;
constexpr double kTolerance = 1e-8;     // on the Gauss rule; the Kronrod rule is far closer
constexpr double kMaxCoordinate = 160;  // in u; beyond, the fourth power of y overflows
constexpr double kMinDecayRate = 2e-3;
constexpr std::size_t kMaxBisections = 300;  // enough to isolate ten jumps of the density
constexpr Index kMaxTerms = 20'000'000;

const KronrodRule& kRule = get_kronrod_rule();
const Nodes kEndWeights[] = {kRule.compute_interpolation_weights(0),
                             kRule.compute_interpolation_weights(1)};
const Nodes kOnes = Nodes::Ones(), kZeros = Nodes::Zero();

}  // namespace

double Integrator::HalfLineTransform::invert(double y) const {
  if (y == anchor) return 0;
  if (std::isinf(end)) return std::log1p(std::abs(y - anchor) / width);
  return std::log1p((y - anchor) / (end - y));
}

Integrator::Integrator(const Integrand& integrand, const double* scalars)
    : integrand_(integrand),
      components_(integrand.components, scalars),
      values_(integrand.values, scalars),
      scalars_(scalars, scalars + integrand.values.scalar_input_count) {
  find_modes();
}

bool Integrator::reset(const double* scalars) {
  if (std::equal(scalars_.begin(), scalars_.end(), scalars)) return false;
  std::copy_n(scalars, scalars_.size(), scalars_.begin());
  components_.set_inputs(scalars);
  values_.set_inputs(scalars);
  find_modes();
  return true;
}

double Integrator::log_density(double y) {
  const double* column = &y;
  values_.run_block(&column, 0, 1);
  return *values_.get_row_output(0);
}

const Integral& Integrator::integrate(double lower, double upper) {
  const Index outputs = 1 + integrand_.functions();
  panels_.clear();
  column_count_ = 0;
  size_.setZero(outputs);
  shift_ = -kInfinity;
  result_.error = 0;
  if (integrand_.atom && lower < 0 && upper >= 0) add_terms(0, 1, 1);
  if (discrete()) lower = std::floor(lower) + 1, upper = std::floor(upper);
  lower = std::max(lower, lowest()), upper = std::min(upper, highest());

  // Each mode integrates the interval that is nearer to it, in its own widths, than to its
  // neighbours.
  for (std::size_t k = 0; k < modes_.size(); ++k) {
    const auto [location, width] = modes_[k];
    double boundary = upper;
    if (k + 1 < modes_.size()) {
      const Mode& next = modes_[k + 1];
      const double fraction = discrete() ? 0.5 : width / (width + next.width);
      boundary = std::min(upper, location + (next.location - location) * fraction);
    }
    if (discrete()) boundary = std::floor(boundary);
    if (discrete() ? boundary < lower : boundary <= lower) continue;
    const double anchor = std::clamp(location, lower, boundary);
    if (discrete()) {
      sum_terms(anchor, boundary, 1), sum_terms(anchor - 1, lower, -1);
    } else {
      // Far from the mode, its width would be lost in the rounding of the anchor.
      const double unit = std::max(width, 1e-6 * std::abs(anchor - location));
      add_tail_panels({anchor, highest(), unit}, boundary),
          add_tail_panels({anchor, lowest(), unit}, lower);
    }
    lower = boundary + discrete();
  }
  refine();

  Vector total = Vector::Zero(outputs), error = total;
  for (const Panel& panel : panels_)
    if (const double scale = get_relative_scale(panel.shift))
      total += scale * sums_.col(panel.column), error += scale * errors_.col(panel.column);
  result_.log_mass = std::isnan(get_first_mode().location) ? kNaN : shift_ + std::log(total[0]);
  result_.means = total.tail(outputs - 1) / total[0];
  result_.error += (error.array() / size_.array().max(1e-300)).maxCoeff();
  if (!total.allFinite()) result_.error = kInfinity;
  return result_;
}

void Integrator::add_tail_panels(const HalfLineTransform& transform, double limit) {
  if (limit == transform.anchor || std::isnan(transform.anchor)) return;
  const double span = std::abs(transform.end - transform.anchor);
  const bool open = limit == transform.end;
  double last = open ? kMaxCoordinate : transform.invert(limit);
  if (open && std::isfinite(span)) {  // Closer to the end, too few digits of the distance are left.
    const double min_distance = std::max({1e-12 * std::abs(transform.end), 1e-280 * span, 1e-290});
    last = std::max(std::log(span / min_distance), 1.0);
  }
  double step = std::isinf(span) ? 0.5 : std::clamp(transform.width / span, 1e-300, 0.5);
  for (double from = 0; from < last; from += step, step = std::max(step, from / 2)) {
    integrate_panel(add_panel(transform, from, std::min(last, from + step)));
    if (is_tail_negligible(14)) return;
  }
  if (open) add_remainder(transform, last);
}

void Integrator::sum_terms(double first, double limit, int direction) {
  for (Index done = 0; (limit - first) * direction >= done; done += kNodes) {
    const int count = std::min<double>(kNodes, (limit - first) * direction - done + 1);
    add_terms(first + direction * done, count, direction);
    const bool finished = is_tail_negligible(count - 1);
    if (done) merge_last_panels();
    if (finished) return;
    if (done % 65536 == 65520) check_interrupt();
    if (done > kMaxTerms) return void(result_.error = kInfinity);
  }
}

void Integrator::add_terms(double first, int count, int direction) {
  for (int i = 0; i < kNodes; ++i) y_[i] = first + direction * std::min(i, count - 1);
  Nodes::Map(log_jacobian_).setZero();
  accumulate_panel(add_panel(), count, kOnes.data(), kZeros.data());
}

void Integrator::merge_last_panels() {
  const Index b = panels_.size() - 1, a = b - 1;
  const double scale_a = get_relative_scale(panels_[a].shift),
               scale_b = get_relative_scale(panels_[b].shift);
  for (Matrix* table : {&sums_, &sizes_})
    table->col(a) = scale_a * table->col(a) + scale_b * table->col(b);
  panels_[a].shift = shift_;
  panels_.pop_back();
  --column_count_;
}

Index Integrator::add_column() {
  if (column_count_ >= sums_.cols())
    for (Matrix* table : {&sums_, &sizes_, &errors_})
      table->conservativeResize(size_.size(), 2 * column_count_ + 32);
  return column_count_++;
}

Integrator::Panel& Integrator::add_panel(const HalfLineTransform& transform, double lower,
                                         double upper) {
  return panels_.emplace_back(Panel{transform, lower, upper, 0, add_column()});
}

/// The two rules can agree by chance across a kink, and miss one that lies beyond the last node.
/// Either way, the polynomial through the nodes misses the density at an end.
void Integrator::integrate_panel(Panel& panel) {
  const double width = panel.upper - panel.lower;
  double log_ends[2];
  if (integrand_.has_kinks) {
    const Nodes ends = panel.lower + width * Nodes::LinSpaced(0, 15).min(1);
    map_nodes(panel.transform, ends.data());
    for (const int side : {0, 1}) log_ends[side] = log_density(y_[side]) + log_jacobian_[side];
  }
  const Nodes u = panel.lower + width * kRule.nodes;
  map_nodes(panel.transform, u.data());
  Nodes::Map(log_jacobian_) += std::log(width);
  accumulate_panel(panel, KronrodRule::kNodeCount, kRule.weights.data(),
                   kRule.error_weights.data());
  for (int side = 0; side < 2 && integrand_.has_kinks; ++side) {
    const double end_value = width * std::exp(log_ends[side] - panel.shift);
    const double interpolation_error =
        std::abs(end_value - (Nodes::Map(density_) * kEndWeights[side]).sum());
    if (std::isfinite(interpolation_error)) errors_(0, panel.column) += interpolation_error;
  }
}

/// Beyond u the integrand is taken to go on decaying as it does just before.
void Integrator::add_remainder(const HalfLineTransform& transform, double u) {
  const Nodes us = u - Nodes::LinSpaced(0, 15).min(1);
  map_nodes(transform, us.data());
  const double step = std::abs(log_jacobian_[0] - log_jacobian_[1]);
  Panel& panel = add_panel();
  accumulate_panel(panel, 2, kZeros.data(), kZeros.data());
  for (Index k = 0; k < size_.size(); ++k) {
    const double edge_term = get_term(k, 0),
                 decay = std::log(std::abs(get_term(k, 1) / edge_term)) / step;
    if (!(std::abs(edge_term) * get_relative_scale(panel.shift) > 1e-13 * size_[k])) continue;
    sums_(k, panel.column) = decay > kMinDecayRate ? edge_term / decay : kInfinity;
  }
}

double Integrator::get_term(Index k, int node) const {
  return density_[node] * (k && density_[node] ? values_.get_row_output(k)[node] : 1);
}

/// Whether the latest panel ends where every integrand is negligible, and the density decreases.
bool Integrator::is_tail_negligible(int node) const {
  const double scale = get_relative_scale(panels_.back().shift);
  if (density_[node] > density_[0]) return false;
  for (Index k = 0; k < size_.size(); ++k)
    if (scale * std::abs(get_term(k, node)) > kNegligible * size_[k]) return false;
  return true;
}

void Integrator::refine() {
  const auto get_error = [&](const Panel& panel) {
    const double scale = get_relative_scale(panel.shift) / kTolerance;
    return scale
               ? scale * (errors_.col(panel.column).array() / size_.array().max(1e-300)).maxCoeff()
               : 0;
  };
  const auto integrate_halves = [&](const std::vector<std::size_t>& indices) {
    for (std::size_t k = 0; k < indices.size(); k += 2) {
      Panel &left = panels_[indices[k]], &right = panels_[indices[k + 1]];
      size_ = (size_ - get_relative_scale(left.shift) * sizes_.col(left.column)).cwiseMax(0);
      right.column = add_column();
      integrate_panel(left), integrate_panel(right);
    }
  };
  refine_panels(panels_, {.max_panels = panels_.size() + kMaxBisections}, get_error,
                integrate_halves);
}

}  // namespace rootn
