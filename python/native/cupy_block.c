/* A block of CuPy's: a subclass of its BaseMemory that frees on the stream that allocated it. */
#include "cupy.h"

/* It lies behind BaseMemory's fields. The cycle collector does not see what it holds, so its
 * streams are never finalized before it. */
typedef struct {
  weir_any_resource* resource;
  /* Owns the memory where the stream's handle is not enough to free it by. */
  weir_buffer* buffer;
  void* ptr;
  size_t size;
  int device;
  weir_stream handle;
  PyObject* stream;
  PyObject* declared_streams;
} Block;

static Allocator* weir;
static PyTypeObject* block_type;
static size_t block_offset;
static newfunc base_new;
static destructor base_dealloc;
static bool base_is_on_heap;
/* BaseMemory's attributes. Setting them by these is fast, and assumes nothing of its layout. */
typedef struct {
  PyObject* descriptor;
  descrsetfunc set;
} Field;
static Field ptr_field, size_field, device_field;
static PyObject *ptr_name, *no_arguments;

static Block* block_of(PyObject* object) { return (Block*)((char*)object + block_offset); }

static size_t in_units(size_t size) { return (size + UNIT - 1) / UNIT * UNIT; }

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

/* Whether the handle will mean the same stream on any thread, whichever device is current there. */
static bool is_lasting(weir_stream handle, weir_resource_ref resource) {
  enum { LEGACY = 1, PER_THREAD = 2 };
  if ((uintptr_t)handle > LEGACY) return (uintptr_t)handle != PER_THREAD;
  return weir->one_device || weir->resource_has_property(resource, WEIR_PROPERTY_DEVICE);
}

/* Runs without the GIL. Whether or not it succeeds, `give_back` undoes it. */
static weir_status take(Block* block, const weir_any_resource* pinned) {
  weir_status status = pinned ? weir->any_resource_clone(pinned, &block->resource)
                              : weir->current_resource_prepare(block->device, &block->resource);
  if (status != WEIR_OK) return status;
  weir_resource_ref resource = weir->any_resource_ref(block->resource);
  if (!pinned && is_lasting(block->handle, resource)) {
    return weir->allocate(resource, block->handle, block->size, UNIT, &block->ptr);
  }
  status = weir->buffer_create(resource, block->handle, block->size, UNIT, &block->buffer);
  if (status != WEIR_OK) return status;
  block->ptr = weir->buffer_data(block->buffer);
  /* The CPU may write at once, which is safe unless the resource reuses in stream order. */
  return pinned ? weir->buffer_wait(block->buffer) : WEIR_OK;
}

static void give_back(Block* block) {
  PyThreadState* thread = PyEval_SaveThread();
  if (block->buffer) {
    weir->buffer_destroy(block->buffer);
  } else if (block->ptr && weir->deallocate(weir->any_resource_ref(block->resource), block->handle,
                                            block->ptr, block->size, UNIT) != WEIR_OK) {
    fprintf(stderr, "weir: an array could not be freed: %s\n", weir->last_error_message());
  }
  weir->any_resource_release(block->resource);
  PyEval_RestoreThread(thread);
  block->resource = NULL, block->buffer = NULL, block->ptr = NULL;
  count_out(block);
}

/* Gives the block its memory. After a failure, `recover` raises or has made room. */
static bool fill(Block* block, const weir_any_resource* pinned) {
  for (int attempt = 0;; attempt++) {
    weir_status status = WEIR_ERROR_OUT_OF_MEMORY;
    PyObject *message = NULL, *cause = NULL;
    if (count_in(block)) {
      PyObject** outer = catch_cause(&cause);
      PyThreadState* thread = PyEval_SaveThread();
      status = take(block, pinned);
      PyEval_RestoreThread(thread);
      catch_cause(outer);
      if (status == WEIR_OK) {
        Py_XDECREF(cause);
        return true;
      }
      message = PyBytes_FromString(weir->last_error_message());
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

static bool find_field(Field* field, PyObject* type, const char* name) {
  if (!(field->descriptor = PyObject_GetAttrString(type, name))) return false;
  field->set = (descrsetfunc)PyType_GetSlot(Py_TYPE(field->descriptor), Py_tp_descr_set);
  if (!field->set) PyErr_Format(PyExc_TypeError, "CuPy's BaseMemory.%s cannot be set", name);
  return field->set;
}

static bool set_field(PyObject* object, Field field, PyObject* value) {
  return field.set(field.descriptor, object, value) == 0;
}

static bool read_request(Block* block, PyObject* size, PyObject* device) {
  block->device = (int)PyLong_AsLong(device);
  block->size = PyLong_AsSize_t(size);
  if (PyErr_Occurred()) return false;
  /* To CuPy, HOST is the current device. */
  block->stream = PyObject_CallFunctionObjArgs(weir->get_stream, device, NULL);
  PyObject* handle = block->stream ? PyObject_GetAttr(block->stream, ptr_name) : NULL;
  if (!handle) return false;
  block->handle = PyLong_AsVoidPtr(handle);
  Py_DECREF(handle);
  return !PyErr_Occurred();
}

PyObject* new_block(PyObject* size, PyObject* device, const weir_any_resource* pinned) {
  if (!(size = PyNumber_Index(size))) return NULL;
  PyObject* self = base_new(block_type, no_arguments, NULL);
  PyObject* ptr = NULL;
  if (self && read_request(block_of(self), size, device) && fill(block_of(self), pinned)) {
    ptr = PyLong_FromVoidPtr(block_of(self)->ptr);
  }
  if (!ptr || !set_field(self, ptr_field, ptr) || !set_field(self, size_field, size) ||
      !set_field(self, device_field, device)) {
    Py_CLEAR(self);
  }
  Py_XDECREF(ptr);
  Py_DECREF(size);
  return self;
}

static void tell_hooks(PyObject* self, const char* event, void* ptr) {
  const Block* block = block_of(self);
  Py_XDECREF(PyObject_CallMethod((PyObject*)weir, "tell_of_free", "siNNN", event, block->device,
                                 PyLong_FromSize_t(in_units(block->size)), PyLong_FromVoidPtr(ptr),
                                 PyLong_FromVoidPtr(self)));
  if (PyErr_Occurred()) PyErr_WriteUnraisable((PyObject*)weir);
}

static void block_dealloc(PyObject* self) {
  Block* block = block_of(self);
  if (PyType_IS_GC(block_type)) PyObject_GC_UnTrack(self);
  if (block->resource) {
    /* A block can be freed while an exception is propagating. */
    PyObject *kind, *value, *traceback;
    PyErr_Fetch(&kind, &value, &traceback);
    void* ptr = block->ptr;
    bool hooked = weir->hooked && ptr && block->device != HOST && Py_IsInitialized();
    if (hooked) tell_hooks(self, "free_preprocess", ptr);
    give_back(block);
    if (hooked) tell_hooks(self, "free_postprocess", ptr);
    PyErr_Restore(kind, value, traceback);
  }
  Py_XDECREF(block->declared_streams);
  Py_XDECREF(block->stream);
  base_dealloc(self);
  /* A base on the heap has dropped the instance's reference to its type. */
  if (!base_is_on_heap) Py_DECREF(block_type);
}

static PyObject* get_resource(PyObject* self, void* closure) {
  (void)closure;
  return PyLong_FromVoidPtr(block_of(self)->resource);
}

static PyObject* get_declared_streams(PyObject* self, void* closure) {
  (void)closure;
  Block* block = block_of(self);
  if (!block->declared_streams) block->declared_streams = PyDict_New();
  return Py_XNewRef(block->declared_streams);
}

int derive_block_type(Allocator* allocator, PyObject* base) {
  static PyGetSetDef attributes[] = {{.name = "_resource", .get = get_resource},
                                     {.name = "_declared_streams", .get = get_declared_streams},
                                     {0}};
  static PyType_Slot slots[] = {{Py_tp_dealloc, block_dealloc}, {Py_tp_getset, attributes}, {0}};
  if (weir) return PyErr_SetString(PyExc_RuntimeError, "CuPy has an allocator already"), -1;
  PyObject* base_size = PyObject_GetAttrString(base, "__basicsize__");
  if (!base_size) return -1;
  block_offset = PyLong_AsSize_t(base_size);
  Py_DECREF(base_size);
  PyType_Spec spec = {"weir.cupy.Memory", (int)(block_offset + sizeof(Block)), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  if (!find_field(&ptr_field, base, "ptr") || !find_field(&size_field, base, "size") ||
      !find_field(&device_field, base, "device_id") ||
      !(ptr_name = PyUnicode_InternFromString("ptr")) || !(no_arguments = PyTuple_New(0)) ||
      !(block_type = (PyTypeObject*)PyType_FromSpecWithBases(&spec, base))) {
    return -1;
  }
  base_new = (newfunc)PyType_GetSlot((PyTypeObject*)base, Py_tp_new);
  base_dealloc = (destructor)PyType_GetSlot((PyTypeObject*)base, Py_tp_dealloc);
  base_is_on_heap = PyType_HasFeature((PyTypeObject*)base, Py_TPFLAGS_HEAPTYPE);
  weir = (Allocator*)Py_NewRef((PyObject*)allocator);
  return PyObject_SetAttrString((PyObject*)allocator, "block_type", (PyObject*)block_type);
}
