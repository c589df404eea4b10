/* A block as CuPy sees it: a subclass of its BaseMemory, with a Block behind that one's fields.
 * The cycle collector does not see what it holds, so its streams are never finalized before it. */
#include "cupy.h"

Allocator* weir;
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
static PyObject* no_arguments;

static Block* block_of(PyObject* object) { return (Block*)((char*)object + block_offset); }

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
  return !PyErr_Occurred();
}

PyObject* new_block(PyObject* size, PyObject* device, const weir_any_resource* pinned) {
  if (!(size = PyNumber_Index(size))) return NULL;
  PyObject* self = base_new(block_type, no_arguments, NULL);
  PyObject* ptr = NULL;
  if (self && read_request(block_of(self), size, device) && fill_block(block_of(self), pinned)) {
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
  /* A block can be freed while an exception is propagating. */
  PyObject *kind, *value, *traceback;
  PyErr_Fetch(&kind, &value, &traceback);
  void* ptr = block->ptr;
  bool hooked = weir->hooked && ptr && block->device != HOST && Py_IsInitialized();
  if (hooked) tell_hooks(self, "free_preprocess", ptr);
  empty_block(block);
  if (hooked) tell_hooks(self, "free_postprocess", ptr);
  PyErr_Restore(kind, value, traceback);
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
      !find_field(&device_field, base, "device_id") || !(no_arguments = PyTuple_New(0)) ||
      !(block_type = (PyTypeObject*)PyType_FromSpecWithBases(&spec, base))) {
    return -1;
  }
  base_new = (newfunc)PyType_GetSlot((PyTypeObject*)base, Py_tp_new);
  base_dealloc = (destructor)PyType_GetSlot((PyTypeObject*)base, Py_tp_dealloc);
  base_is_on_heap = PyType_HasFeature((PyTypeObject*)base, Py_TPFLAGS_HEAPTYPE);
  weir = (Allocator*)Py_NewRef((PyObject*)allocator);
  return PyObject_SetAttrString((PyObject*)allocator, "block_type", (PyObject*)block_type);
}
