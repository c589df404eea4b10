/* The six NVTX calls that Weir makes, in its own domain.
 *
 * NVTX has no library to link. A tool names one of its own in NVTX_INJECTION64_PATH, and fills the
 * tables of functions that each client shows it. This file is such a client, so that building Weir
 * needs no CUDA toolkit. tests/debug/tool.c holds its layouts to NVIDIA's headers. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef void (*function)(void);

enum { VERSION = 3, ASCII = 1, MODULES = 7, CORE_SLOTS = 16, MEMORY_SLOTS = 63 };
enum { CALLBACKS_TABLE = 1, VERSION_TABLE = 3 };
enum { DOMAIN_MODULE = 5, RANGE_PUSH = 4, RANGE_POP = 5, DOMAIN_CREATE = 12 };
enum { MEMORY_MODULE = 1, MEMORY_COMPATIBILITY = 0x0102 };
enum { HEAP_REGISTER = 0, HEAP_UNREGISTER = 1, REGIONS_REGISTER = 3, REGIONS_UNREGISTER = 5 };
enum { SUBALLOCATOR = 1, VIRTUAL_ADDRESS = 1, BY_POINTER = 1 };

static function core[MODULES][CORE_SLOTS];
static function memory[MEMORY_SLOTS];
static void* domain;

static int get_module(int module, function*** table, unsigned* size) {
  static function* places[MODULES][CORE_SLOTS + 1];
  if (module < 1 || module >= MODULES) return 0;
  for (int slot = 1; slot < CORE_SLOTS; ++slot) places[module][slot] = &core[module][slot];
  if (table) *table = places[module];
  if (size) *size = CORE_SLOTS;
  return 1;
}

static void hear_version(uint32_t version) { (void)version; }

static const void* get_table(uint32_t id) {
  static const struct {
    size_t size;
    int (*get_module)(int, function***, unsigned*);
  } callbacks = {sizeof callbacks, get_module};
  static const struct {
    size_t size;
    uint32_t version, reserved;
    void (*hear_version)(uint32_t);
  } version = {sizeof version, VERSION, 0, hear_version};
  if (id == CALLBACKS_TABLE) return &callbacks;
  return id == VERSION_TABLE ? &version : NULL;
}

static int attach_memory(void* tool) {
  static struct {
    size_t id, count;
    function* slots;
  } segment = {1, MEMORY_SLOTS, memory};
  static struct {
    uint16_t version, size, module, compatibility;
    size_t segment_count;
    void *segments, *get_export, *extra;
  } module = {VERSION, sizeof module, MEMORY_MODULE, MEMORY_COMPATIBILITY, 1, &segment, NULL, NULL};
  int (*attach)(void*) = (int (*)(void*))dlsym(tool, "InitializeInjectionNvtxExtension");
  return attach && attach(&module);
}

/* A tool may mark a slot that it declines with 1. */
static int is_set(function slot) { return (uintptr_t)slot > 1; }

/* Call once, before the rest. Gives 1 if a tool takes ranges, plus 2 if it takes memory. */
int nvtx_attach(void) {
  const char* path = getenv("NVTX_INJECTION64_PATH");
  void* tool = path && *path ? dlopen(path, RTLD_LAZY) : NULL;
  if (!tool) return 0;
  int (*attach)(const void* (*)(uint32_t)) =
      (int (*)(const void* (*)(uint32_t)))dlsym(tool, "InitializeInjectionNvtx2");
  if (!attach || !attach(get_table)) return 0;
  const function* calls = core[DOMAIN_MODULE];
  if (calls[DOMAIN_CREATE]) domain = ((void* (*)(const char*))calls[DOMAIN_CREATE])("weir");
  const int takes_memory = attach_memory(tool) && is_set(memory[HEAP_REGISTER]) &&
                           is_set(memory[HEAP_UNREGISTER]) && is_set(memory[REGIONS_REGISTER]) &&
                           is_set(memory[REGIONS_UNREGISTER]);
  return (calls[RANGE_PUSH] && calls[RANGE_POP]) | takes_memory << 1;
}

void nvtx_push(const char* name, uint64_t payload) {
  enum { UNSIGNED_64 = 1 };
  const struct {
    uint16_t version, size;
    uint32_t category, colour_type, colour, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char* message;
  } event = {VERSION, sizeof event, 0, 0, 0, UNSIGNED_64, 0, payload, ASCII, name};
  ((int (*)(void*, const void*))core[DOMAIN_MODULE][RANGE_PUSH])(domain, &event);
}

void nvtx_pop(void) { ((int (*)(void*))core[DOMAIN_MODULE][RANGE_POP])(domain); }

typedef struct {
  size_t bytes;
  uintptr_t address;
} range;

uintptr_t nvtx_register_heap(uintptr_t address, size_t bytes) {
  const range whole = {bytes, address};
  const struct {
    uint16_t compatibility, size;
    uint32_t reserved, usage, type;
    size_t range_size;
    const range* range;
    uint32_t category, message_type;
    const char* message;
  } heap = {MEMORY_COMPATIBILITY,
            sizeof heap,
            0,
            SUBALLOCATOR,
            VIRTUAL_ADDRESS,
            sizeof whole,
            &whole,
            0,
            0,
            NULL};
  return ((uintptr_t (*)(void*, const void*))memory[HEAP_REGISTER])(domain, &heap);
}

void nvtx_unregister_heap(uintptr_t heap) {
  ((void (*)(void*, uintptr_t))memory[HEAP_UNREGISTER])(domain, heap);
}

void nvtx_register_region(uintptr_t heap, uintptr_t address, size_t bytes) {
  const range region = {bytes, address};
  const struct {
    uint16_t compatibility, size;
    uint32_t type;
    uintptr_t heap;
    size_t count, range_size;
    const range* ranges;
    void* handles;
  } batch = {
      MEMORY_COMPATIBILITY, sizeof batch, VIRTUAL_ADDRESS, heap, 1, sizeof region, &region, NULL};
  ((void (*)(void*, const void*))memory[REGIONS_REGISTER])(domain, &batch);
}

void nvtx_unregister_region(uintptr_t address) {
  const struct {
    uint16_t compatibility, size;
    uint32_t type;
    size_t count, address_size;
    const uintptr_t* addresses;
  } batch = {MEMORY_COMPATIBILITY, sizeof batch, BY_POINTER, 1, sizeof address, &address};
  ((void (*)(void*, const void*))memory[REGIONS_UNREGISTER])(domain, &batch);
}
