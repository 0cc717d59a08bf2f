// The unnormalised posterior of one block: exp(H) times the prior, with other parameters fixed.
#pragma once

#include <atomic>

#include "contrast/contrast.hpp"
#include "posterior/target/prior.hpp"
#include "posterior/target/surrogate.hpp"

namespace rootn::posterior {

/// Points have only the block's coordinates.
class Density {
 public:
  /// The block is what `full_set` does not fix. All three arguments must outlive the density.
  Density(const Contrast& contrast, const Prior& prior, const FeasibleSet& full_set);

  Index size() const { return feasible_set.size(); }

  /// The log density: -infinity outside the feasible set, and where H or the prior is undefined.
  /// Of the points that give one distribution, only the canonical one counts.
  Column exact(const Matrix& points) const;

  /// The same, from the surrogate where there is one that can be trusted.
  Column operator()(const Matrix& points) const;

  /// The operation count for one point; 0 if the contrast must run on one thread.
  double estimate_evaluation_cost() const;

  /// The operation count of one exact value. A Python function counts as expensive.
  double cost() const {
    return contrast.estimate_evaluation_cost() ? contrast.estimate_evaluation_cost() : 2e5;
  }

  /// The fraction of the budget that is spent.
  double get_spent_fraction() const;

  /// Whether that many more points would stay within the budget.
  bool is_within_budget(double points) const;

  Vector embed(const Vector& point) const;
  Matrix embed_rows(const Matrix& points) const;
  Vector extract(const Vector& theta) const;
  Vector canonicalize(const Vector& point) const;
  Flags inside(const Matrix& points) const;

  const Contrast& contrast;
  const Prior& prior;
  const FeasibleSet& full_set;
  std::vector<Index> block;  // positions in theta
  FeasibleSet feasible_set;
  std::optional<Surrogate> surrogate;
  mutable std::atomic<Index> evaluations = 0, points_seen = 0;
  mutable std::atomic<bool> folded = false;  // some point was not canonical
};

}  // namespace rootn::posterior
