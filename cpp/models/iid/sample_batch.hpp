// Many samples of one model.
#pragma once

#include "models/iid/lane_newton.hpp"

namespace rootn {

class SampleBatch final : public ContrastBatch {
 public:
  /// Samples that lie end to end: sample i is the rows [offsets[i], offsets[i + 1]).
  SampleBatch(const SampleProgram& program, Table table, std::vector<Index> offsets)
      : program_(program),
        table_(std::move(table)),
        offsets_(std::move(offsets)),
        size_(offsets_.size() - 1) {}

  /// One table, without its last column, under each of `count` rows of weights.
  SampleBatch(const SampleProgram& program, Table table, const double* weights, Index count)
      : program_(program), table_(std::move(table)), weights_(weights), size_(count) {}

  Index size() const override { return size_; }
  double estimate_evaluation_cost() const override {
    return program_.estimate_evaluation_cost(size_, table_.rows * (weights_ ? size_ : 1));
  }
  std::shared_ptr<const Contrast> create_contrast(Index i) const override;

  Index get_group_size() const override {
    return estimate_evaluation_cost() < 2e4 * size_ ? count_lanes(program_) : 1;
  }
  void estimate_directly(Index first, std::span<Estimate> results, const FeasibleSet& feasible_set,
                         const RowMatrix& starts) const override;

 private:
  Lane get_lane(Index i) const;

  const SampleProgram& program_;
  Table table_;
  std::vector<Index> offsets_;
  const double* weights_ = nullptr;
  Index size_;
};

}  // namespace rootn
