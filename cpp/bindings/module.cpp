#include "base/cpu_quota.hpp"
#include "bindings/common.hpp"

// The build sets ROOTN_SUBMODULES to X(name) for each file here, which defines bind_name.

namespace rootn {
#define X(name) void bind_##name(py::module_);
ROOTN_SUBMODULES
#undef X
}  // namespace rootn

PYBIND11_MODULE(_extension, m) {
  m.def_submodule("parallel")
      .def("set_threads", &rootn::set_threads)
      .def("read_cpu_quota", &rootn::read_cpu_quota)
      .def("count_threads", &rootn::count_threads)
      .def("limit_threads", &rootn::limit_threads);
#define X(name) rootn::bind_##name(m.def_submodule(#name));
  ROOTN_SUBMODULES
#undef X
}
