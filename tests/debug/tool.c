/* A stand-in for compute-sanitizer and a profiler, written against NVIDIA's own NVTX headers. It
 * ends the process on any call that breaks their rules. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtMem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVTX_EXT_TYPES_GUARD
#include <nvtx3/nvtxDetail/nvtxExtTypes.h>

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "tool: not so: %s\n", #condition), _Exit(1)))
#define REQUIRE_HEAD(desc)                                                    \
  REQUIRE(domain == DOMAIN && (desc)->extCompatID == NVTX_EXT_COMPATID_MEM && \
          (desc)->structSize == sizeof *(desc))

#define DOMAIN ((nvtxDomainHandle_t)0xd0)

enum { MOST = 1000 };
typedef nvtxMemVirtualRangeDesc_t range;
static range heaps[MOST], regions[MOST];
static char history[1 << 16];

static int overlap(range a, range b) {
  return (uintptr_t)a.ptr < (uintptr_t)b.ptr + b.size &&
         (uintptr_t)b.ptr < (uintptr_t)a.ptr + a.size;
}

static range* find(range* table, range part) {
  for (int i = 0; i < MOST; ++i) {
    if (table[i].size != 0 && overlap(table[i], part)) return &table[i];
  }
  return NULL;
}

static range* add(range* table, range whole) {
  REQUIRE(find(table, whole) == NULL);
  int vacant = 0;
  while (table[vacant].size != 0) REQUIRE(++vacant < MOST);
  table[vacant] = whole;
  return &table[vacant];
}

static nvtxMemHeapHandle_t register_heap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t* heap) {
  REQUIRE_HEAD(heap);
  REQUIRE(heap->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR);
  REQUIRE(heap->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS &&
          heap->typeSpecificDescSize == sizeof(range));
  return (nvtxMemHeapHandle_t)add(heaps, *(const range*)heap->typeSpecificDesc);
}

static void unregister_heap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t handle) {
  range* heap = (range*)handle;
  REQUIRE(domain == DOMAIN && heap->size != 0 && find(regions, *heap) == NULL);
  heap->size = 0;
}

static void register_region(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t* batch) {
  REQUIRE_HEAD(batch);
  REQUIRE(batch->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && batch->regionCount == 1);
  REQUIRE(batch->regionDescElementSize == sizeof(range));
  const range region = *(const range*)batch->regionDescElements;
  REQUIRE(find(heaps, region) == (range*)batch->heap);
  add(regions, region);
}

static void unregister_region(nvtxDomainHandle_t domain,
                              const nvtxMemRegionsUnregisterBatch_t* batch) {
  REQUIRE_HEAD(batch);
  REQUIRE(batch->refType == NVTX_MEM_REGION_REF_TYPE_POINTER && batch->refCount == 1);
  REQUIRE(batch->refElementSize == sizeof(nvtxMemRegionRef_t));
  range* region = find(regions, (range){1, batch->refElements->pointer});
  REQUIRE(region != NULL && region->ptr == batch->refElements->pointer);
  region->size = 0;
}

static nvtxDomainHandle_t create_domain(const char* name) {
  REQUIRE(strcmp(name, "weir") == 0);
  return DOMAIN;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  REQUIRE(domain == DOMAIN && event->version == NVTX_VERSION && event->size == sizeof *event);
  REQUIRE(event->messageType == NVTX_MESSAGE_TYPE_ASCII);
  REQUIRE(event->payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64);
  const size_t used = strlen(history);
  snprintf(history + used, sizeof history - used, "(%s %llu", event->message.ascii,
           (unsigned long long)event->payload.ullValue);
  return 0;
}

static int pop(nvtxDomainHandle_t domain) {
  REQUIRE(domain == DOMAIN && strlen(history) + 2 < sizeof history);
  strcat(history, ")");
  return 0;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableVersionInfo* version = get_table(NVTX_ETID_VERSIONINFO);
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  REQUIRE(version->struct_size == sizeof *version && version->version == NVTX_VERSION);
  REQUIRE(callbacks->struct_size == sizeof *callbacks);
  REQUIRE(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size));
  REQUIRE(size >= NVTX_CBID_CORE2_SIZE);
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
  REQUIRE(module->structSize == sizeof *module && module->moduleId == NVTX_EXT_MODULEID_MEM);
  REQUIRE(module->compatId == NVTX_EXT_COMPATID_MEM && module->segmentsCount == 1);
  intptr_t* slots = module->segments->functionSlots;
  slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)register_heap;
  slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)unregister_heap;
  slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)register_region;
  slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)unregister_region;
  return 1;
}

/* Whether touching this byte would be reported. */
int tool_objects_to(const void* address) {
  return find(heaps, (range){1, address}) != NULL && find(regions, (range){1, address}) == NULL;
}

/* The ranges so far, as "(name bytes(inner bytes))". The caller may empty it. */
char* tool_history(void) { return history; }
