#include "contrast/batch.hpp"

#include "base/parallel.hpp"

namespace rootn {

RowMatrix map_contrasts(
    const ContrastBatch& batch, const RowMatrix& points, Index width, double evaluation_count,
    double extra_cost, const std::function<Vector(Index, const Contrast&, const Vector&)>& action) {
  RowMatrix result(batch.size(), width);
  const double cost =
      evaluation_count * batch.estimate_evaluation_cost() + extra_cost * batch.size();
  parallel_for_with_progress(batch.size(), cost, [&](Index i) {
    const Vector point = points.row(points.rows() > 1 ? i : 0);
    result.row(i) = action(i, *batch.create_contrast(i), point);
  });
  return result;
}

RowMatrix compute_batch_gradients(const ContrastBatch& batch, const RowMatrix& points) {
  constexpr double kEvaluationsPerGradient = 5;  // including the creation of the contrast
  const Index p = points.cols();
  const auto differentiate = [p](Index, const Contrast& contrast, const Vector& theta) {
    Vector gradient, row = Vector::Constant(1 + p, kNaN);
    if (theta.allFinite()) row[0] = contrast.compute_gradient(theta, gradient);
    if (gradient.size() == p) row.tail(p) = gradient;
    return row;
  };
  return map_contrasts(batch, points, 1 + p, kEvaluationsPerGradient, 0, differentiate);
}

}  // namespace rootn
