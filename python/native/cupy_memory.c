/* When and on which stream a block of CuPy's is allocated and freed. */
#include "cupy.h"

enum { LEGACY = 1, PER_THREAD = 2 };

static PyObject *ptr_name, *device_name;

/* A block that was dropped on a thread which may be the driver's. */
typedef struct Deferred {
  Block block;
  struct Deferred* next;
} Deferred;
static Deferred* deferred;
static _Thread_local bool may_call_cuda;

int prepare_memory(void) {
  ptr_name = PyUnicode_InternFromString("ptr");
  device_name = ptr_name ? PyUnicode_InternFromString("device_id") : NULL;
  return device_name ? 0 : -1;
}

/* False if the device's limit does not allow the block. */
static bool count_in(const Block* block) {
  if (block->device == HOST) return true;
  Account* account = &weir->accounts[block->device];
  size_t after = account->used + in_units(block->size);
  if (account->limit && block->size && after > account->limit) return false;
  account->used = after;
  return true;
}

static void count_out(const Block* block) {
  if (block->device != HOST) weir->accounts[block->device].used -= in_units(block->size);
}

/* -1 with an exception set on failure. */
static long number_of(PyObject* object, PyObject* name) {
  PyObject* value = PyObject_GetAttr(object, name);
  long number = value ? PyLong_AsLong(value) : -1;
  Py_XDECREF(value);
  return number;
}

/* A new reference. To CuPy, HOST is the current device. */
static PyObject* current_stream(int device, weir_stream* handle) {
  PyObject* number = PyLong_FromLong(device);
  PyObject* stream = number ? PyObject_CallFunctionObjArgs(weir->get_stream, number, NULL) : NULL;
  Py_XDECREF(number);
  long ptr = stream ? number_of(stream, ptr_name) : -1;
  if (PyErr_Occurred()) Py_CLEAR(stream);
  *handle = ptr ? (weir_stream)ptr : weir->null_stream;
  return stream;
}

/* A stream that CuPy made knows its device; one from Stream.from_external does not. */
static bool is_external(PyObject* stream, weir_stream handle) {
  return (uintptr_t)handle > PER_THREAD &&
         (!PyObject_TypeCheck(stream, weir->stream_type) || number_of(stream, device_name) < 0);
}

/* A stream that is current is taken to be alive, until the interpreter exits. */
static bool stream_is_current(const Block* block) {
  if (!Py_IsInitialized()) return false;
  weir_stream handle;
  PyObject* stream = current_stream(block->device, &handle);
  if (!stream) return PyErr_Clear(), false;
  Py_DECREF(stream);
  return handle == block->handle;
}

/* Whether the handle will mean the same stream on any thread, whichever device is current there. */
static bool means_one_stream(weir_stream handle, weir_resource_ref resource) {
  if ((uintptr_t)handle > LEGACY) return (uintptr_t)handle != PER_THREAD;
  return weir->one_device || weir->resource_has_property(resource, WEIR_PROPERTY_DEVICE);
}

static weir_status take_on_external_stream(Block* block, weir_resource_ref resource) {
  weir_status status =
      block->device == HOST
          ? weir->allocate_sync(resource, block->size, UNIT, &block->ptr)
          : weir->allocate(resource, block->handle, block->size, UNIT, &block->ptr);
  /* A resource that cannot do this needs the stream for the free. */
  block->fleeting =
      block->ptr && weir->record_stream_weak(resource, block->handle, block->ptr) == WEIR_OK;
  return status;
}

/* Runs without the GIL. Whether or not it succeeds, `give_back` undoes it. */
static weir_status take(Block* block, const weir_any_resource* pinned, bool external) {
  weir_status status = pinned ? weir->any_resource_clone(pinned, &block->resource)
                              : weir->current_resource_prepare(block->device, &block->resource);
  if (status != WEIR_OK) return status;
  weir_resource_ref resource = weir->any_resource_ref(block->resource);
  if (external && weir->resource_has_property(resource, WEIR_PROPERTY_STREAM_ORDERED)) {
    return take_on_external_stream(block, resource);
  }
  if (!pinned && means_one_stream(block->handle, resource)) {
    return weir->allocate(resource, block->handle, block->size, UNIT, &block->ptr);
  }
  status = weir->buffer_create(resource, block->handle, block->size, UNIT, &block->buffer);
  if (status != WEIR_OK) return status;
  block->ptr = weir->buffer_data(block->buffer);
  /* The CPU may write at once, which is safe unless the resource reuses in stream order. */
  return pinned ? weir->buffer_wait(block->buffer) : WEIR_OK;
}

static void give_back(Block* block) {
  /* Only a free on the stream can tell that the stream's capture needs the block. */
  bool on_stream = !block->fleeting || stream_is_current(block);
  PyThreadState* thread = PyEval_SaveThread();
  if (block->buffer) {
    weir->buffer_destroy(block->buffer);
  } else if (block->ptr) {
    weir_resource_ref resource = weir->any_resource_ref(block->resource);
    if (on_stream ? weir->deallocate(resource, block->handle, block->ptr, block->size, UNIT)
                  : weir->deallocate_sync(resource, block->ptr, block->size, UNIT)) {
      fprintf(stderr, "weir: an array could not be freed: %s\n", weir->last_error_message());
    }
  }
  weir->any_resource_release(block->resource);
  PyEval_RestoreThread(thread);
  block->resource = NULL, block->buffer = NULL, block->ptr = NULL, block->fleeting = false;
  count_out(block);
}

static void empty_now(Block* block) {
  if (block->resource) give_back(block);
  Py_CLEAR(block->declared_streams);
  Py_CLEAR(block->stream);
}

static int empty_deferred(void* unused) {
  (void)unused;
  while (deferred) {
    Deferred* first = deferred;
    deferred = first->next;
    empty_now(&first->block);
    PyMem_Free(first);
  }
  return 0;
}

static bool is_on_python_thread(void) {
  if (!Py_IsInitialized()) return true;
  PyObject* answer = PyObject_CallMethod((PyObject*)weir, "is_on_python_thread", NULL);
  if (!answer) PyErr_WriteUnraisable((PyObject*)weir);
  may_call_cuda = answer == Py_True;
  Py_XDECREF(answer);
  return may_call_cuda;
}

/* A stream's host function may drop an array, and must not call CUDA. The free is then left to the
 * main thread, or to the next allocation on any. */
void empty_block(Block* block) {
  if (may_call_cuda || !block->resource || is_on_python_thread()) {
    empty_now(block);
    return;
  }
  Deferred* later = PyMem_Malloc(sizeof(Deferred));
  if (!later) return;
  *later = (Deferred){*block, deferred};
  if (!deferred) Py_AddPendingCall(empty_deferred, NULL);
  deferred = later;
}

/* After a failure, `recover` raises or has made room. */
bool fill_block(Block* block, const weir_any_resource* pinned) {
  may_call_cuda = true;
  block->stream = current_stream(block->device, &block->handle);
  bool external = block->stream && is_external(block->stream, block->handle);
  if (PyErr_Occurred()) return false;
  for (int attempt = 0;; attempt++) {
    empty_deferred(NULL);
    weir_status status = WEIR_ERROR_OUT_OF_MEMORY;
    PyObject *message = NULL, *cause = NULL;
    if (count_in(block)) {
      PyObject** outer = catch_cause(&cause);
      PyThreadState* thread = PyEval_SaveThread();
      status = take(block, pinned, external);
      PyEval_RestoreThread(thread);
      catch_cause(outer);
      if (status == WEIR_OK) {
        Py_XDECREF(cause);
        return true;
      }
      if (!(message = PyBytes_FromString(weir->last_error_message()))) PyErr_Clear();
      give_back(block);
    }
    PyObject* answer = PyObject_CallMethod(
        (PyObject*)weir, "recover", "KiiiOO", (unsigned long long)block->size, block->device,
        attempt, (int)status, message ? message : Py_None, cause ? cause : Py_None);
    Py_XDECREF(message);
    Py_XDECREF(cause);
    if (!answer) return false;
    Py_DECREF(answer);
  }
}
