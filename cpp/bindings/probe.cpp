// Lists the CPU levels that can run here. Loading any other level would end the process.
#include <Python.h>

#include "base/cpu_levels.hpp"

static PyObject* list_supported_levels(PyObject*, PyObject*) {
  const std::vector<const char*> levels = rootn::get_supported_cpu_levels();
  PyObject* list = PyList_New(levels.size());
  for (std::size_t i = 0; list && i < levels.size(); ++i)
    PyList_SET_ITEM(list, i, PyUnicode_FromString(levels[i]));
  return list;
}

PyMODINIT_FUNC PyInit__probe() {
  static PyMethodDef methods[] = {{"supported_levels", list_supported_levels, METH_NOARGS, nullptr},
                                  {}};
  static PyModuleDef module = {
      PyModuleDef_HEAD_INIT, "_probe", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};
  return PyModule_Create(&module);
}
