// The contrasts of one model on many data sets.
#pragma once

#include <functional>
#include <span>

#include "contrast/contrast.hpp"

namespace rootn {

/// Each contrast is created on demand, on the thread that uses it.
class ContrastBatch {
 public:
  virtual ~ContrastBatch() = default;
  virtual Index size() const = 0;
  virtual double estimate_evaluation_cost() const = 0;  // summed over the contrasts
  virtual std::shared_ptr<const Contrast> create_contrast(Index i) const = 0;

  /// The number of consecutive contrasts that one call of `estimate_directly` accepts.
  virtual Index get_group_size() const { return 1; }

  /// `Contrast::maximize_directly`, with the covariance, for the contrasts from index `first` on.
  /// An estimate for which that fails is left unchanged.
  virtual void estimate_directly(Index /* first */, std::span<Estimate>, const FeasibleSet&,
                                 const RowMatrix& /* starts */) const {}
};

/// Row i of the result is action(i, contrast i, point i), which has `width` entries and costs about
/// `evaluation_count` evaluations of H plus `extra_cost`. `points` may have one row for all.
RowMatrix map_contrasts(const ContrastBatch& batch, const RowMatrix& points, Index width,
                        double evaluation_count, double extra_cost,
                        const std::function<Vector(Index, const Contrast&, const Vector&)>& action);

/// Each row is H followed by its gradient, or NaN if the point is not finite.
RowMatrix compute_batch_gradients(const ContrastBatch& batch, const RowMatrix& points);

}  // namespace rootn
