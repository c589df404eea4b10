/* CuPy's allocations and frees, with no Python code on their path.
 *
 * CuPy is known only by the objects that the allocator is given, so one build serves every release.
 * What is rare is left to methods of a Python subclass; weir/_native.pyi lists them. The GIL guards
 * all the state here, and is released around each call to Weir, which may block or call Python. */
#ifndef WEIR_PYTHON_CUPY_H
#define WEIR_PYTHON_CUPY_H

#include "native.h"

/* Python's header must come first. */
#include <stdio.h>
#include <weir/weir.h>

/* The unit and the alignment of CuPy's own pool. */
enum { UNIT = 512 };
/* In place of a device, for pinned memory. */
enum { HOST = -1 };

#define EACH_CALL(X)          \
  X(current_resource_prepare) \
  X(any_resource_clone)       \
  X(any_resource_ref)         \
  X(any_resource_release)     \
  X(resource_has_property)    \
  X(allocate)                 \
  X(allocate_sync)            \
  X(record_stream_weak)       \
  X(deallocate)               \
  X(deallocate_sync)          \
  X(buffer_create)            \
  X(buffer_wait)              \
  X(buffer_data)              \
  X(buffer_destroy)           \
  X(last_error_message)

/* What CuPy has on one device, in whole units. */
typedef struct {
  size_t used;
  /* 0 is none. */
  size_t limit;
  /* NULL until the device's first allocation. */
  PyObject* pointer_type;
} Account;

/* There is one in a process, which is never freed. */
typedef struct {
  PyObject base;
#define FIELD(name) __typeof__(weir_##name)* name;
  EACH_CALL(FIELD)
  PyObject *get_device, *get_stream;
  PyTypeObject* stream_type;
  /* Where CuPy queues work when its current stream is the null one. */
  weir_stream null_stream;
  /* Whether any thread is inside a memory hook. Asking CuPy costs more than the pool does. */
  bool hooked;
  /* Whether the process is known to see one device, so that none need be asked for. */
  bool one_device;
  Account* accounts;
  int account_count;
} Allocator;

/* An array's memory, and what must outlive it. */
typedef struct {
  weir_any_resource* resource;
  /* Owns the memory where the stream's handle is not enough to free it by. */
  weir_buffer* buffer;
  void* ptr;
  size_t size;
  int device;
  weir_stream handle;
  /* Whether the stream is another library's, and may be destroyed before the free. */
  bool fleeting;
  PyObject* stream;
  PyObject* declared_streams;
} Block;

/* NULL until the allocator has been made. */
extern Allocator* weir;

static inline size_t in_units(size_t size) { return (size + UNIT - 1) / UNIT * UNIT; }

/* Each gives -1 with an exception set on failure. The second makes the type of the blocks, a
 * subclass of `base`, and adds it to `allocator` as block_type. */
int prepare_memory(void);
int derive_block_type(Allocator* allocator, PyObject* base);

/* Gives memory to a block that has a size and a device, or false with an exception set. */
bool fill_block(Block* block, const weir_any_resource* pinned);
/* Ends a block, filled or not. No exception may be set. */
void empty_block(Block* block);

/* A block on CuPy's current stream. It comes from `pinned`, or if that is NULL from the current
 * resource of `device`, which has an account. */
PyObject* new_block(PyObject* size, PyObject* device, const weir_any_resource* pinned);

#endif
