/* The parts of the package that ctypes cannot provide safely. */
#ifndef WEIR_PYTHON_NATIVE_H
#define WEIR_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

/* Each adds its names to the module, and gives -1 with an exception set on failure. */
int add_handle(PyObject* module);
int add_exports(PyObject* module);
int add_callbacks(PyObject* module);
int add_cupy_allocator(PyObject* module);
int add_type(PyObject* module, PyType_Spec* spec);

/* Takes the GIL from any thread, or gives false if the interpreter is shutting down. */
bool enter_python(PyGILState_STATE* state);
void leave_python(PyGILState_STATE state);

/* From now on, the exception of a callback that fails on this thread is put in `*place`, as a new
 * reference. NULL ends that. It gives the place that was in force, for the caller to put back. */
PyObject** catch_cause(PyObject** place);

/* Drops a reference from any thread. Once the interpreter is shutting down, it is leaked. */
void drop_object(void* object);

#endif
