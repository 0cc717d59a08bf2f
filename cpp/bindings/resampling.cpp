#include "bindings/common.hpp"
#include "contrast/batch.hpp"

namespace rootn {

void bind_resampling(py::module_ m) {
  m.def("gradients", [](const ContrastBatch& batch, const RowMatrix& points) {
    require(points.rows() == 1 || points.rows() == batch.size(), "wrong number of points");
    const ScopedGilRelease released;
    return compute_batch_gradients(batch, points);
  });
}

}  // namespace rootn
