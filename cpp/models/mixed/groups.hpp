// The conditional log-likelihoods h_g(beta, u) of groups, given their random effects u.
//
// beta has the p common parameters, and u the q effects. Derivatives are in the order (beta, u).
#pragma once

#include <array>
#include <memory>

#include "contrast/contrast.hpp"
#include "formula/tape.hpp"
#include "models/mixed/node_table.hpp"

namespace rootn::mixed {

inline constexpr int kMaxEffects = 4;

/// The conditional log-likelihoods at one beta, on one thread.
class GroupEvaluator {
 public:
  virtual ~GroupEvaluator() = default;
  virtual void select_group(Index group) = 0;

  /// Writes h at each node of `effects`, which has q columns, into the one column of `values`.
  virtual void compute_values(const NodeTable& effects, NodeTable& values) = 0;

  /// Adds the gradient at each node to `gradients`. For each column m of `weights`, it adds the
  /// weighted sum of the nodes' Hessians to `hessians[m]`: for m > 0, at least the columns of u.
  /// `hessians` is empty if only the gradients are needed.
  virtual void add_derivatives(const NodeTable& effects, const NodeTable& weights,
                               NodeTable& gradients, std::vector<Matrix>& hessians) = 0;
};

class Groups {
 public:
  Groups(Index group_count, Index common_count, int effect_count)
      : group_count(group_count), common_count(common_count), effect_count(effect_count) {}
  virtual ~Groups() = default;

  /// The operation count of one value of every group.
  virtual double estimate_node_cost() const = 0;

  virtual std::unique_ptr<GroupEvaluator> create_evaluator(const Vector& beta) const = 0;

  const Index group_count, common_count;
  const int effect_count;
};

/// One contrast for each group. `indices` has the contrasts' index of each entry of (beta, u).
class ContrastGroups final : public Groups {
 public:
  ContrastGroups(std::vector<std::shared_ptr<const Contrast>> contrasts, std::vector<Index> indices,
                 int effect_count);
  double estimate_node_cost() const override;
  std::unique_ptr<GroupEvaluator> create_evaluator(const Vector& beta) const override;

 private:
  class Evaluator;
  std::vector<std::shared_ptr<const Contrast>> contrasts_;
  std::vector<Index> indices_;
};

/// A row's log-likelihood as a function of a few predictors, each of which is a sum of terms:
/// an entry of (beta, u) times a column of the design.
struct PredictorProgram {
  /// The tapes take beta; then the first `column_predictor_count` predictors and the data columns.
  /// The other predictors are single entries of beta.
  Tape value;
  Tape derivatives;  // the gradient in the predictors, and the lower triangle of the Hessian
  Index column_predictor_count;
  std::vector<Index> term_offsets;     // predictor j has the terms from entry j to entry j + 1
  std::vector<Index> term_parameters;  // each term's index in (beta, u)
};

/// Groups whose log-likelihoods are sums of one formula over rows. SIMD lanes hold nodes.
class RowGroups final : public Groups {
 public:
  /// `rows` has the design's columns and then the data columns. Group g has the rows from
  /// `offsets[g]` to `offsets[g + 1]`. The program must outlive this object.
  RowGroups(const PredictorProgram& program, RowMatrix rows, std::vector<Index> offsets,
            Index common_count, int effect_count);
  double estimate_node_cost() const override;
  std::unique_ptr<GroupEvaluator> create_evaluator(const Vector& beta) const override;

 private:
  class Evaluator;
  const PredictorProgram& program_;
  RowMatrix rows_;
  std::vector<Index> offsets_;
};

/// An approximate standard deviation of each effect, from the groups' scores at `beta` and u = 0.
/// It is positive, and has the units of the effect.
Vector estimate_effect_scales(const Groups& groups, const Vector& beta);

}  // namespace rootn::mixed
