#include "native.h"

int add_type(PyObject* module, PyType_Spec* spec) {
  PyObject* type = PyType_FromSpec(spec);
  if (!type) return -1;
  int result = PyModule_AddType(module, (PyTypeObject*)type);
  Py_DECREF(type);
  return result;
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weir._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module && (add_handle(module) || add_exports(module) || add_callbacks(module) ||
                 add_cupy_allocator(module))) {
    Py_CLEAR(module);
  }
  return module;
}
