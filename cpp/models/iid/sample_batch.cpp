#include "models/iid/sample_batch.hpp"

#include "base/linear_algebra.hpp"
#include "models/iid/sample.hpp"

namespace rootn {

Lane SampleBatch::get_lane(Index i) const {
  if (weights_) return {&table_, 0, table_.rows, weights_ + i * table_.rows, nullptr};
  return {&table_, offsets_[i], offsets_[i + 1], nullptr, nullptr};
}

std::shared_ptr<const Contrast> SampleBatch::create_contrast(Index i) const {
  const Lane lane = get_lane(i);
  if (!lane.weights) {
    Table part{table_.columns, lane.end - lane.begin};
    for (const double*& column : part.columns) column += lane.begin;
    return std::make_shared<Sample>(program_, part);
  }
  // A row of no weight is left out: it may be impossible at the optimum of the others.
  std::vector<Index> rows;
  rows.reserve(table_.rows);
  for (Index row = 0; row < table_.rows; ++row)
    if (lane.weights[row] > 0) rows.push_back(row);
  return Sample::gather(program_, table_, rows, lane.weights);
}

void SampleBatch::estimate_directly(Index first, std::span<Estimate> results,
                                    const FeasibleSet& feasible_set,
                                    const RowMatrix& starts) const {
  std::vector<Lane> lanes(results.size());
  for (Index k = 0; k < std::ssize(lanes); ++k) {
    lanes[k] = get_lane(first + k);
    if (starts.rows()) lanes[k].start = starts.row(starts.rows() > 1 ? first + k : 0).data();
  }
  maximize_in_lanes(program_, feasible_set, lanes, results);
  for (auto& [optimum, covariance] : results) {
    if (!optimum.is_converged()) continue;
    covariance.inverse_hessian = Cholesky(-optimum.hessian).compute_inverse();
    covariance.at_bound.setZero(feasible_set.size());
  }
}

}  // namespace rootn
