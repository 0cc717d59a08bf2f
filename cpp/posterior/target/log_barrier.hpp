// The log posterior plus the log of the distance to each bound, as an objective for Newton's
// method.
//
// That is the density in logit coordinates. Its maxima are interior, and their curvature gives the
// posterior's width also where the mode is on a bound or the density is flat.
#pragma once

#include "posterior/target/density.hpp"

namespace rootn::posterior {

class LogBarrierObjective final : public Contrast {
 public:
  /// `contrast` is the density's own, or a coarse version of it. `barrier_weight` weighs the
  /// distances.
  LogBarrierObjective(const Density& density, const Contrast& contrast, double barrier_weight = 1)
      : density_(density),
        contrast_(contrast),
        feasible_set_(density.feasible_set),
        barrier_weight_(barrier_weight) {}

  Index size() const override { return feasible_set_.size(); }
  double estimate_evaluation_cost() const override { return contrast_.estimate_evaluation_cost(); }
  Vector guess_parameters() const override {
    return density_.extract(contrast_.guess_parameters());
  }
  bool is_degenerate(const Vector& point) const override {
    return contrast_.is_degenerate(density_.embed(point));
  }

  double compute_value(const Vector& point) const override {
    double total = 0;
    for_each_constraint(
        point, [&](double gap, Index, double) { total += barrier_weight_ * std::log(gap); });
    const Vector theta = density_.embed(point);
    total += density_.prior.values(theta.transpose())[0];
    if (std::isfinite(total)) total += contrast_.compute_value(theta);
    return std::isfinite(total) ? total : -kInfinity;
  }

  double compute_hessian(const Vector& point, Vector& gradient, Matrix& hessian) const override {
    const Vector theta = density_.embed(point);
    Vector g;
    Matrix h;
    double total = contrast_.compute_hessian(theta, g, h);
    total += density_.prior.add_derivatives(theta, g, h);
    gradient = density_.extract(g);
    hessian = select_rows(select_rows(h, density_.block).transpose(), density_.block);
    for_each_constraint(point, [&](double gap, Index k, double sign) {
      const Vector inward = (sign ? Vector(sign * Vector::Unit(size(), k))
                                  : Vector(-feasible_set_.A.row(k).transpose())) /
                            gap;
      total += barrier_weight_ * std::log(gap);
      gradient += barrier_weight_ * inward;
      for (Index j = 0; j < size(); ++j) hessian.col(j) -= barrier_weight_ * inward[j] * inward;
    });
    return total;
  }

 private:
  /// Calls visit(gap, k, sign): sign is 1 or -1 for a bound of coordinate k, and 0 for row k.
  template <class Visit>
  void for_each_constraint(const Vector& point, Visit visit) const {
    for (Index j = 0; j < size(); ++j) {
      if (feasible_set_.lower[j] > -kInfinity) visit(point[j] - feasible_set_.lower[j], j, 1);
      if (feasible_set_.upper[j] < kInfinity) visit(feasible_set_.upper[j] - point[j], j, -1);
    }
    for (Index k = 0; k < feasible_set_.b.size(); ++k)
      visit(feasible_set_.b[k] - feasible_set_.A.row(k).dot(point), k, 0);
  }

  const Density& density_;
  const Contrast& contrast_;
  const FeasibleSet& feasible_set_;
  const double barrier_weight_;
};

}  // namespace rootn::posterior
