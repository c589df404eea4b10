/* The buffer protocol and DLPack. A view holds a `keeper`, which holds the memory. */
#include <stdint.h>
#include <stdlib.h>

#include "native.h"

/* Asks the subclass's _host_export() for (keeper, address, size). */
static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = NULL;
  PyObject* export = PyObject_CallMethod(self, "_host_export", NULL);
  if (!export) return -1;
  PyObject* keeper;
  unsigned long long address;
  Py_ssize_t size;
  static char empty;
  int result = -1;
  if (PyArg_ParseTuple(export, "OKn", &keeper, &address, &size)) {
    void* data = size ? (void*)(uintptr_t)address : &empty;
    result = PyBuffer_FillInfo(view, keeper, data, size, 0, flags);
  }
  Py_DECREF(export);
  return result;
}

/* Without this slot, NumPy would hold the exporter and drop the view with its keeper. */
static void release_buffer(PyObject* self, Py_buffer* view) { (void)self, (void)view; }

static PyType_Slot slots[] = {
    {Py_bf_getbuffer, get_buffer}, {Py_bf_releasebuffer, release_buffer}, {0}};
static PyType_Spec spec = {"weir._native.Exporter", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                           slots};

/* The layouts that DLPack 1.0 specifies. */
typedef struct {
  void* data;
  int32_t device_type, device_id;
  int32_t dimensions;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;

typedef struct {
  Tensor tensor;
  void* keeper;
  void (*deleter)(void*);
} Unversioned;

typedef struct {
  uint32_t major, minor;
  void* keeper;
  void (*deleter)(void*);
  uint64_t flags;
  Tensor tensor;
} Versioned;

enum { UNSIGNED_INTEGER = 1, FLAG_COPIED = 2 };

typedef struct {
  union {
    Unversioned unversioned;
    Versioned versioned;
  };
  PyObject* keeper;
  int64_t size, stride;
} Export;

static const char* const capsule_names[] = {"dltensor", "dltensor_versioned"};

static void delete_export(void* export) {
  drop_object(((Export*)export)->keeper);
  free(export);
}

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static void delete_capsule(PyObject* capsule) {
  for (int i = 0; i < 2; i++) {
    if (PyCapsule_IsValid(capsule, capsule_names[i])) {
      delete_export(PyCapsule_GetPointer(capsule, capsule_names[i]));
    }
  }
}

static PyObject* dlpack_capsule(PyObject* module, PyObject* arguments) {
  (void)module;
  PyObject* keeper;
  unsigned long long address;
  long long size;
  int device_type, device_id, versioned, copied;
  if (!PyArg_ParseTuple(arguments, "OKL(ii)pp", &keeper, &address, &size, &device_type, &device_id,
                        &versioned, &copied)) {
    return NULL;
  }
  Export* export = malloc(sizeof *export);
  if (!export) return PyErr_NoMemory();
  export->keeper = Py_NewRef(keeper);
  export->size = size;
  export->stride = 1;
  Tensor tensor = {.data = (void*)(uintptr_t)address,
                   .device_type = device_type,
                   .device_id = device_id,
                   .dimensions = 1,
                   .type_code = UNSIGNED_INTEGER,
                   .bits = 8,
                   .lanes = 1,
                   .shape = &export->size,
                   .strides = &export->stride};
  if (versioned) {
    export->versioned = (Versioned){1, 0, keeper, delete_export, copied ? FLAG_COPIED : 0, tensor};
  } else {
    export->unversioned = (Unversioned){tensor, keeper, delete_export};
  }
  PyObject* capsule = PyCapsule_New(export, capsule_names[versioned], delete_capsule);
  if (!capsule) delete_export(export);
  return capsule;
}

/* The address of contiguous data, valid while the caller holds it. ctypes refuses read-only data.
 */
static PyObject* address_of(PyObject* module, PyObject* data) {
  (void)module;
  Py_buffer view;
  if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)) return NULL;
  PyObject* address = PyLong_FromVoidPtr(view.buf);
  PyBuffer_Release(&view);
  return address;
}

static PyMethodDef functions[] = {{"dlpack_capsule", dlpack_capsule, METH_VARARGS, NULL},
                                  {"address_of", address_of, METH_O, NULL},
                                  {0}};

int add_exports(PyObject* module) {
  return add_type(module, &spec) || PyModule_AddFunctions(module, functions) ? -1 : 0;
}
