#include "bindings/common.hpp"
#include "models/iid/truncated_sample.hpp"

namespace rootn {

void bind_truncation(py::module_ m) {
  py::classh<TruncatedSample, Contrast>(m, "TruncatedSample")
      .def(py::init<const Sample&, const Sample&>(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("terms", &TruncatedSample::compute_terms, py::call_guard<ScopedGilRelease>());
}

}  // namespace rootn
