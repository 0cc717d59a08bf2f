#include "distributions/integrator.hpp"

namespace rootn {

namespace {

using Nodes = Eigen::Array<double, 16, 1>;

}  // namespace

void Integrator::map_nodes(const HalfLineTransform& transform, const double* us) {
  const auto u = Nodes::Map(us);
  auto y = Nodes::Map(y_), log_jacobian = Nodes::Map(log_jacobian_);
  if (std::isinf(transform.end)) {
    y = transform.anchor + std::copysign(transform.width, transform.end) * u.expm1();
    log_jacobian = std::log(transform.width) + u;
  } else {
    const double span = transform.end - transform.anchor;
    const Nodes near = transform.anchor - span * (-u).expm1(),
                far = transform.end - span * (-u).exp();
    y = (u < 1).select(near, far);
    log_jacobian = (transform.end - y).abs().log();  // as rounded, which is what f sees
  }
}

void Integrator::accumulate_panel(Panel& panel, int count, const double* weights,
                                  const double* check) {
  const double* column = y_;
  values_.run_block(&column, 0, kNodes);
  Nodes logs = Nodes::Map(values_.get_row_output(0)) + Nodes::Map(log_jacobian_);
  logs = logs.isFinite().select(logs, -kInfinity);
  logs.tail(kNodes - count) = -kInfinity;
  panel.shift = logs.maxCoeff();
  auto density = Nodes::Map(density_);
  density = (logs - panel.shift).exp();
  if (std::isinf(panel.shift)) density.setZero();

  const Index slot = panel.column;
  for (Index k = 0; k < size_.size(); ++k) {
    Nodes terms = density;
    if (k) terms = (density > 0).select(density * Nodes::Map(values_.get_row_output(k)), 0);
    sums_(k, slot) = (terms * Nodes::Map(weights)).sum();
    sizes_(k, slot) = (terms.abs() * Nodes::Map(weights)).sum();
    errors_(k, slot) = std::abs((terms * Nodes::Map(check)).sum());
  }
  const double rescaling = panel.shift > shift_ ? std::exp(shift_ - panel.shift) : 1;
  shift_ = std::max(shift_, panel.shift);
  const double scale = get_relative_scale(panel.shift);
  for (Index k = 0; k < size_.size(); ++k)
    size_[k] = rescaling * size_[k] + (scale ? scale * sizes_(k, slot) : 0);
}

}  // namespace rootn
