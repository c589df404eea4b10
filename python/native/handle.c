/* Handle: owns one of Weir's opaque objects.
 *
 * The cycle collector runs finalizers in no order, so an object released by __del__ could be gone
 * while another finalizer still uses it. A Handle is released only with its last reference. */
#include "native.h"

typedef struct {
  PyObject base;
  void* object;
  void (*release)(void*);
  /* What must outlive the object, such as its stream. */
  PyObject* keep;
} Handle;

static PyObject* handle_new(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  (void)keywords;
  unsigned long long object, release;
  if (!PyArg_ParseTuple(arguments, "KK", &object, &release)) return NULL;
  Handle* self = (Handle*)PyType_GenericAlloc(type, 0);
  if (self) {
    self->object = (void*)(uintptr_t)object;
    self->release = (void (*)(void*))(uintptr_t)release;
  }
  return (PyObject*)self;
}

static void handle_dealloc(PyObject* object) {
  Handle* self = (Handle*)object;
  PyTypeObject* type = Py_TYPE(object);
  /* The release may call back into Python while an exception is propagating. */
  PyObject *kind, *value, *traceback;
  PyErr_Fetch(&kind, &value, &traceback);
  PyThreadState* thread = PyEval_SaveThread();
  if (self->object) self->release(self->object);
  PyEval_RestoreThread(thread);
  Py_XDECREF(self->keep);
  PyErr_Restore(kind, value, traceback);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyObject* handle_address(PyObject* self, void* closure) {
  (void)closure;
  return PyLong_FromVoidPtr(((Handle*)self)->object);
}

static PyObject* handle_keep(PyObject* object, void* closure) {
  (void)closure;
  Handle* self = (Handle*)object;
  if (!self->keep) self->keep = PyDict_New();
  return Py_XNewRef(self->keep);
}

/* For an object that a call has consumed. */
static PyObject* handle_forget(PyObject* self, PyObject* unused) {
  (void)unused;
  ((Handle*)self)->object = NULL;
  Py_RETURN_NONE;
}

/* Every object that owns a Handle is refused through this. A shallow copy shares the Handle. */
static PyObject* handle_reduce(PyObject* self, PyObject* unused) {
  (void)self, (void)unused;
  PyErr_SetString(PyExc_TypeError,
                  "Weir's objects belong to their process, and cannot be pickled or deep-copied");
  return NULL;
}

static PyMethodDef methods[] = {{"forget", handle_forget, METH_NOARGS, NULL},
                                {"__reduce__", handle_reduce, METH_NOARGS, NULL},
                                {0}};
static PyGetSetDef attributes[] = {
    {.name = "_as_parameter_", .get = handle_address}, {.name = "keep", .get = handle_keep}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, handle_new},
                              {Py_tp_dealloc, handle_dealloc},
                              {Py_tp_getset, attributes},
                              {Py_tp_methods, methods},
                              {0}};
static PyType_Spec spec = {"weir._native.Handle", sizeof(Handle), 0, Py_TPFLAGS_DEFAULT, slots};

int add_handle(PyObject* module) { return add_type(module, &spec); }
