#include "models/mixed/groups.hpp"

#include "base/parallel.hpp"

namespace rootn::mixed {

class ContrastGroups::Evaluator final : public GroupEvaluator {
 public:
  Evaluator(const ContrastGroups& groups, const Vector& beta)
      : groups_(groups), theta_(groups.indices_.size()) {
    for (Index i = 0; i < beta.size(); ++i) theta_[groups.indices_[i]] = beta[i];
  }

  void select_group(Index group) override { contrast_ = groups_.contrasts_[group].get(); }

  void compute_values(const NodeTable& effects, NodeTable& values) override {
    for (Index k = 0; k < effects.size(); ++k)
      values[0][k] = contrast_->compute_value(set_effects(effects, k));
  }

  void add_derivatives(const NodeTable& effects, const NodeTable& weights, NodeTable& gradients,
                       std::vector<Matrix>& hessians) override {
    const std::vector<Index>& indices = groups_.indices_;
    const Index size = indices.size();
    for (Index k = 0; k < effects.size(); ++k) {
      if (hessians.empty())
        contrast_->compute_gradient(set_effects(effects, k), gradient_);
      else
        contrast_->compute_hessian(set_effects(effects, k), gradient_, hessian_);
      for (Index i = 0; i < size; ++i) gradients[i][k] += gradient_[indices[i]];
      for (std::size_t m = 0; m < hessians.size(); ++m)
        for (Index j = m ? groups_.common_count : 0; j < size; ++j)
          for (Index i = 0; i < size; ++i)
            hessians[m](i, j) += weights[m][k] * hessian_(indices[i], indices[j]);
    }
  }

 private:
  const Vector& set_effects(const NodeTable& effects, Index node) {
    check_interrupt();
    for (int a = 0; a < groups_.effect_count; ++a)
      theta_[groups_.indices_[groups_.common_count + a]] = effects[a][node];
    return theta_;
  }

  const ContrastGroups& groups_;
  const Contrast* contrast_ = nullptr;
  Vector theta_, gradient_;
  Matrix hessian_;
};

ContrastGroups::ContrastGroups(std::vector<std::shared_ptr<const Contrast>> contrasts,
                               std::vector<Index> indices, int effect_count)
    : Groups(contrasts.size(), indices.size() - effect_count, effect_count),
      contrasts_(std::move(contrasts)),
      indices_(std::move(indices)) {}

double ContrastGroups::estimate_node_cost() const {
  double cost = 0;
  for (const auto& contrast : contrasts_) cost += contrast->estimate_evaluation_cost();
  return cost;
}

std::unique_ptr<GroupEvaluator> ContrastGroups::create_evaluator(const Vector& beta) const {
  return std::make_unique<Evaluator>(*this, beta);
}

RowGroups::RowGroups(const PredictorProgram& program, RowMatrix rows, std::vector<Index> offsets,
                     Index common_count, int effect_count)
    : Groups(offsets.size() - 1, common_count, effect_count),
      program_(program),
      rows_(std::move(rows)),
      offsets_(std::move(offsets)) {}

double RowGroups::estimate_node_cost() const {
  constexpr double kGroupCost = 60;  // the quadrature's own work at one node
  return rows_.rows() * (program_.value.estimate_row_cost() + program_.value.column_input_count) +
         group_count * kGroupCost;
}

// With score s and information I in a group, the mean of s^2 is about I + I^2 sd^2.
Vector estimate_effect_scales(const Groups& groups, const Vector& beta) {
  constexpr Index kMaxGroups = 2000;  // enough for a start
  const int q = groups.effect_count;
  const Index p = groups.common_count;
  NodeTable effects, weights, gradients;
  effects.resize(1, q), weights.resize(1, 1), gradients.resize(1, p + q);
  effects.set_zero(), weights.set_zero();
  weights[0][0] = 1;
  std::vector<Matrix> hessians(1);
  std::array<double, kMaxEffects> squared_scores{}, informations{}, squared_informations{};
  const auto evaluator = groups.create_evaluator(beta);
  for (Index g = 0; g < groups.group_count; g += 1 + groups.group_count / kMaxGroups) {
    gradients.set_zero(), hessians[0].setZero(p + q, p + q);
    evaluator->select_group(g);
    evaluator->add_derivatives(effects, weights, gradients, hessians);
    for (int a = 0; a < q; ++a) {
      const double information = std::abs(hessians[0](p + a, p + a));
      squared_scores[a] += gradients[p + a][0] * gradients[p + a][0];
      informations[a] += information, squared_informations[a] += information * information;
    }
  }
  Vector scales(q);
  for (int a = 0; a < q; ++a) {
    const double excess = std::max(squared_scores[a] - informations[a], informations[a] / 2);
    const double scale = std::sqrt(excess / squared_informations[a]);
    scales[a] = scale > 0 && std::isfinite(scale) ? scale : 1;
  }
  return scales;
}

}  // namespace rootn::mixed
