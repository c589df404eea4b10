/* The C functions that Weir is given for Python callbacks. Their user data is a Python callable
 * that gives (status, result, exception). A thread that asks for the GIL while the interpreter is
 * shutting down is killed, and later it crashes, so they refuse from the start of the shutdown. */
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <weir/weir.h>

#include "native.h"

static atomic_bool stopped;
static atomic_int running;
/* The thread that shuts the interpreter down may go on calling it while it lasts. */
static _Thread_local bool stopping_thread;

bool enter_python(PyGILState_STATE* state) {
  running++;
  if (stopped && !(stopping_thread && Py_IsInitialized())) {
    running--;
    return false;
  }
  *state = PyGILState_Ensure();
  return true;
}

void leave_python(PyGILState_STATE state) {
  PyGILState_Release(state);
  running--;
}

static PyObject* stop_callbacks(PyObject* module, PyObject* unused) {
  (void)module, (void)unused;
  stopping_thread = stopped = true;
  PyThreadState* thread = PyEval_SaveThread();
  for (int waited_ms = 0; running > 0 && waited_ms < 5000; waited_ms++) usleep(1000);
  PyEval_RestoreThread(thread);
  Py_RETURN_NONE;
}

static void forget_other_threads(void) { running = 0; }

void drop_object(void* object) {
  PyGILState_STATE state;
  if (enter_python(&state)) {
    Py_DECREF((PyObject*)object);
    leave_python(state);
  }
}

static _Thread_local PyObject** cause_place;

PyObject** catch_cause(PyObject** place) {
  PyObject** outer = cause_place;
  cause_place = place;
  return outer;
}

/* What becomes of an exception. A failed allocation always reaches someone; other calls may not. */
typedef enum { PASS_ON, PRINT } Reporting;

static weir_status invoke(void* callable, Reporting reporting, weir_status once_stopped,
                          size_t* out, const char* format, ...) {
  PyGILState_STATE state;
  *out = 0;
  if (!enter_python(&state)) return once_stopped;
  /* A block can be freed while an exception is propagating. */
  PyObject *kind, *value, *traceback;
  PyErr_Fetch(&kind, &value, &traceback);

  va_list list;
  va_start(list, format);
  PyObject* arguments = Py_VaBuildValue(format, list);
  va_end(list);
  PyObject* answer = arguments ? PyObject_CallObject(callable, arguments) : NULL;
  int status = WEIR_ERROR_CALLBACK;
  unsigned long long result = 0;
  PyObject* error = Py_None;
  if (answer && PyArg_ParseTuple(answer, "iKO", &status, &result, &error) && error != Py_None) {
    if (reporting == PRINT) {
      PyErr_SetObject((PyObject*)Py_TYPE(error), error);
    } else if (cause_place) {
      PyObject* earlier = *cause_place;
      *cause_place = Py_NewRef(error);
      Py_XDECREF(earlier);
    }
  }
  if (PyErr_Occurred()) PyErr_WriteUnraisable(callable);
  *out = result;
  Py_XDECREF(answer);
  Py_XDECREF(arguments);

  PyErr_Restore(kind, value, traceback);
  leave_python(state);
  return status;
}

#define WORD(value) ((unsigned long long)(uintptr_t)(value))

static weir_status allocate(void* object, weir_stream stream, size_t bytes, size_t alignment,
                            void** out) {
  size_t address;
  weir_status status = invoke(object, PASS_ON, WEIR_ERROR_INVALID_STATE, &address, "(sKKK)",
                              "allocate", WORD(bytes), WORD(stream), WORD(alignment));
  *out = (void*)address;
  return status;
}

static weir_status deallocate(void* object, weir_stream stream, void* ptr, size_t bytes,
                              size_t alignment) {
  size_t unused;
  return invoke(object, PRINT, WEIR_OK, &unused, "(sKKKK)", "deallocate", WORD(ptr), WORD(bytes),
                WORD(stream), WORD(alignment));
}

static weir_status flag(bool present, void* value, size_t value_size) {
  if (!present) return WEIR_ERROR_MISSING_PROPERTY;
  return value && value_size ? WEIR_ERROR_INVALID_ARGUMENT : WEIR_OK;
}

static weir_status of_host(void* object, const char* name, void* value, size_t value_size) {
  (void)object;
  return flag(!strcmp(name, WEIR_PROPERTY_HOST_ACCESSIBLE), value, value_size);
}

static weir_status of_device(void* object, const char* name, void* value, size_t value_size) {
  (void)object;
  return flag(!strcmp(name, WEIR_PROPERTY_DEVICE_ACCESSIBLE), value, value_size);
}

static weir_status of_both(void* object, const char* name, void* value, size_t value_size) {
  weir_status status = of_host(object, name, value, value_size);
  return status == WEIR_ERROR_MISSING_PROPERTY ? of_device(object, name, value, value_size)
                                               : status;
}

#define TABLE(properties)                                                        \
  {sizeof(weir_resource_vtable), .allocate = allocate, .deallocate = deallocate, \
   .get_property = properties, .release = drop_object}

static PyObject* resource_table(PyObject* module, PyObject* arguments) {
  (void)module;
  static weir_resource_vtable tables[2][2] = {{TABLE(NULL), TABLE(of_device)},
                                              {TABLE(of_host), TABLE(of_both)}};
  int host, device;
  if (!PyArg_ParseTuple(arguments, "pp", &host, &device)) return NULL;
  return PyLong_FromVoidPtr(&tables[host][device]);
}

static weir_status on_failure(void* data, size_t bytes, size_t attempt, int32_t* retry) {
  (void)attempt;
  size_t again;
  weir_status status = invoke(data, PASS_ON, WEIR_OK, &again, "(K)", WORD(bytes));
  *retry = again != 0;
  return status;
}

static weir_status visit_block(void* data, const weir_tracked_block* block) {
  size_t unused;
  return invoke(data, PASS_ON, WEIR_ERROR_INVALID_STATE, &unused, "(K)", WORD(block));
}

static size_t spill(void* data, size_t bytes) {
  size_t freed;
  invoke(data, PRINT, WEIR_OK, &freed, "(K)", WORD(bytes));
  return freed;
}

static weir_status get_current(void* data, int device, weir_resource_ref* out) {
  (void)device;
  size_t ref;
  weir_status status = invoke(data, PASS_ON, WEIR_OK, &ref, "()");
  if (ref) *out = *(const weir_resource_ref*)ref;
  return status;
}

static PyObject* hold(PyObject* module, PyObject* object) {
  (void)module;
  return PyLong_FromVoidPtr(Py_NewRef(object));
}

static PyObject* drop(PyObject* module, PyObject* address) {
  (void)module;
  Py_DECREF((PyObject*)PyLong_AsVoidPtr(address));
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"hold", hold, METH_O, NULL},
                                  {"drop", drop, METH_O, NULL},
                                  {"stop_callbacks", stop_callbacks, METH_NOARGS, NULL},
                                  {"resource_table", resource_table, METH_VARARGS, NULL},
                                  {0}};

/* The cast-free initialisation makes the compiler check each function against the header. */
#define ADD_FUNCTION(name, type, function) \
  PyModule_AddIntConstant(module, name, (long)(uintptr_t)(type){function})

int add_callbacks(PyObject* module) {
  pthread_atfork(NULL, NULL, forget_other_threads);
  bool failed = PyModule_AddFunctions(module, functions) ||
                ADD_FUNCTION("DESTRUCTOR", weir_destructor, drop_object) ||
                ADD_FUNCTION("FAILURE_CALLBACK", weir_failure_callback, on_failure) ||
                ADD_FUNCTION("BLOCK_VISITOR", weir_block_visitor, visit_block) ||
                ADD_FUNCTION("CURRENT_GETTER", weir_current_getter, get_current) ||
                ADD_FUNCTION("SPILL_FUNCTION", weir_spill_function, spill);
  return failed ? -1 : 0;
}
