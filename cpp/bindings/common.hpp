// What every binding file needs.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "base/parallel.hpp"
#include "formula/table.hpp"

namespace rootn {

namespace py = pybind11;
using namespace py::literals;

using Array = py::array_t<double, py::array::c_style | py::array::forcecast>;

/// Releases the GIL until the end of the scope, retaking it periodically to let Ctrl-C act and to
/// call `progress(fraction)`. Also serves as a py::call_guard.
class ScopedGilRelease {
 public:
  explicit ScopedGilRelease(py::handle progress = Py_None)
      : job_([progress](double fraction) {
          const py::gil_scoped_acquire gil;
          if (PyErr_CheckSignals()) throw py::error_already_set();
          if (!progress.is_none()) progress(fraction);
        }) {}

 private:
  Job job_;
  py::gil_scoped_release release_;
};

/// Raises ValueError unless the condition holds. It guards memory; users' input is checked earlier.
inline void require(bool condition, const char* what) {
  if (!condition) throw py::value_error(what);
}

/// A view of arrays that the caller keeps alive.
inline Table as_table(const std::vector<Array>& columns, Index rows) {
  Table table{{}, rows};
  for (const Array& column : columns) {
    require(column.ndim() == 1 && column.size() == rows, "a column has the wrong length");
    table.columns.push_back(column.data());
  }
  return table;
}

}  // namespace rootn
