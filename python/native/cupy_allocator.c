/* CupyAllocator: the functions that CuPy calls, and what it has on each device. */
#include "cupy.h"

static PyObject *zero, *host;

static Account* account_of(Allocator* self, int device) {
  if (device < 0) return PyErr_SetString(PyExc_ValueError, "a device is not negative"), NULL;
  if (device >= self->account_count) {
    Account* accounts = PyMem_Realloc(self->accounts, ((size_t)device + 1) * sizeof(Account));
    if (!accounts) return PyErr_NoMemory(), NULL;
    self->accounts = accounts;
    while (self->account_count <= device) accounts[self->account_count++] = (Account){0};
  }
  return &self->accounts[device];
}

/* Borrowed. The first call for a device lets the subclass set its limit. */
static PyObject* pointer_type_for(Allocator* self, int device) {
  if (!account_of(self, device)) return NULL;
  if (!self->accounts[device].pointer_type) {
    PyObject* type = PyObject_CallMethod((PyObject*)self, "open_device", "i", device);
    if (!type) return NULL;
    /* Another thread may have come by meanwhile. */
    if (self->accounts[device].pointer_type) {
      Py_DECREF(type);
    } else {
      self->accounts[device].pointer_type = type;
    }
  }
  return self->accounts[device].pointer_type;
}

/* As calling the type does, in two thirds of the time. */
static PyObject* new_pointer(PyTypeObject* type, PyObject* block) {
  PyObject* arguments = PyTuple_Pack(2, block, zero);
  if (!arguments) return NULL;
  PyObject* pointer = ((newfunc)PyType_GetSlot(type, Py_tp_new))(type, arguments, NULL);
  if (pointer && ((initproc)PyType_GetSlot(type, Py_tp_init))(pointer, arguments, NULL) < 0) {
    Py_CLEAR(pointer);
  }
  Py_DECREF(arguments);
  return pointer;
}

static PyObject* allocate(PyObject* object, PyObject* size) {
  Allocator* self = (Allocator*)object;
  PyObject* device = self->one_device ? Py_NewRef(zero) : PyObject_CallNoArgs(self->get_device);
  if (!device) return NULL;
  PyObject* pointer_type = pointer_type_for(self, (int)PyLong_AsLong(device));
  PyObject* block = pointer_type ? new_block(size, device, NULL) : NULL;
  PyObject* pointer = block ? new_pointer((PyTypeObject*)pointer_type, block) : NULL;
  Py_XDECREF(block);
  Py_DECREF(device);
  return pointer;
}

static PyObject* allocate_for_cupy(PyObject* self, PyObject* size) {
  if (!((Allocator*)self)->hooked) return allocate(self, size);
  return PyObject_CallMethod(self, "allocate_with_hooks", "(O)", size);
}

static PyObject* set_hooked(PyObject* self, PyObject* hooked) {
  ((Allocator*)self)->hooked = hooked == Py_True;
  Py_RETURN_NONE;
}

static PyObject* set_one_device(PyObject* self, PyObject* one) {
  ((Allocator*)self)->one_device = one == Py_True;
  Py_RETURN_NONE;
}

static PyObject* allocate_pinned(PyObject* self, PyObject* arguments) {
  (void)self;
  unsigned long long resource;
  PyObject* size;
  if (!PyArg_ParseTuple(arguments, "KO", &resource, &size)) return NULL;
  return new_block(size, host, (void*)(uintptr_t)resource);
}

static PyObject* used_bytes(PyObject* self, PyObject* arguments) {
  int device;
  if (!PyArg_ParseTuple(arguments, "i", &device)) return NULL;
  Account* account = account_of((Allocator*)self, device);
  return account ? PyLong_FromSize_t(account->used) : NULL;
}

static PyObject* set_limit(PyObject* self, PyObject* arguments) {
  int device;
  unsigned long long limit;
  if (!PyArg_ParseTuple(arguments, "iK", &device, &limit)) return NULL;
  Account* account = account_of((Allocator*)self, device);
  if (!account) return NULL;
  account->limit = limit;
  Py_RETURN_NONE;
}

static void* find_call(PyObject* address_of, const char* name) {
  PyObject* number = PyObject_CallFunction(address_of, "s", name);
  void* address = number ? PyLong_AsVoidPtr(number) : NULL;
  Py_XDECREF(number);
  return address;
}

static PyObject* allocator_new(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  (void)keywords;
  Allocator given = {0};
  PyObject *address_of, *base_memory;
  unsigned long long null_stream;
  if (!PyArg_ParseTuple(arguments, "OOOO!KO!", &address_of, &given.get_device, &given.get_stream,
                        &PyType_Type, &given.stream_type, &null_stream, &PyType_Type,
                        &base_memory)) {
    return NULL;
  }
  given.null_stream = (weir_stream)(uintptr_t)null_stream;
#define FIND(name) \
  if (!(given.name = find_call(address_of, "weir_" #name))) return NULL;
  EACH_CALL(FIND)
  PyObject* self = PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  given.base = *self;
  *(Allocator*)self = given;
  if (derive_block_type((Allocator*)self, base_memory)) {
    Py_DECREF(self);
    return NULL;
  }
  /* They live as long as the allocator. */
  Py_INCREF(arguments);
  return self;
}

static PyMethodDef methods[] = {{"malloc", allocate_for_cupy, METH_O, NULL},
                                {"allocate", allocate, METH_O, NULL},
                                {"allocate_pinned", allocate_pinned, METH_VARARGS, NULL},
                                {"used_bytes", used_bytes, METH_VARARGS, NULL},
                                {"set_limit", set_limit, METH_VARARGS, NULL},
                                {"set_hooked", set_hooked, METH_O, NULL},
                                {"set_one_device", set_one_device, METH_O, NULL},
                                {0}};
static PyType_Slot slots[] = {{Py_tp_new, allocator_new}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"weir._native.CupyAllocator", sizeof(Allocator), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

int add_cupy_allocator(PyObject* module) {
  bool failed = !(zero = PyLong_FromLong(0)) || !(host = PyLong_FromLong(HOST)) || prepare_memory();
  return failed ? -1 : add_type(module, &spec);
}
