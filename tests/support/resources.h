/* Every kind of resource, for the tests that hold them all to one contract. */
#ifndef WEIR_TESTS_RESOURCES_H
#define WEIR_TESTS_RESOURCES_H

#include "check.h"

static inline weir_pool_statistics statistics_of(weir_resource_ref pool) {
  weir_pool_statistics statistics;
  memset(&statistics, 0, sizeof statistics);
  statistics.struct_size = sizeof statistics;
  CHECK_OK(weir_pool_get_statistics(pool, &statistics));
  return statistics;
}

static inline weir_any_resource* make_pool(size_t max_size, weir_backing backing, bool eager) {
  weir_pool_properties* properties = NULL;
  weir_any_resource* pool = NULL;
  CHECK_OK(weir_pool_properties_create(&properties));
  CHECK_OK(weir_pool_properties_set_max_size(properties, max_size));
  CHECK_OK(weir_pool_properties_set_backing(properties, backing));
  CHECK_OK(weir_pool_properties_set_eager_fences(properties, eager));
  CHECK_OK(weir_device_pool_create(properties, &pool));
  weir_pool_properties_destroy(properties);
  return pool;
}

/* Releases `upstream`, which the pool must therefore own. */
static inline weir_status make_slabs_over(weir_any_resource* upstream, weir_any_resource** out) {
  const weir_status status = weir_slab_pool_create(weir_any_resource_ref(upstream), NULL, out);
  weir_any_resource_release(upstream);
  return status;
}

static inline weir_status make_device(weir_any_resource** out) {
  return weir_device_resource_create(0, out);
}

static inline weir_status make_managed(weir_any_resource** out) {
  return weir_managed_resource_create(0, out);
}

static inline weir_status make_driver_pool(weir_any_resource** out) {
  return weir_driver_pool_create(NULL, out);
}

static inline weir_status make_device_pool(weir_any_resource** out) {
  return weir_device_pool_create(NULL, out);
}

static inline weir_status make_pinned_pool(weir_any_resource** out) {
  return weir_pinned_pool_create(NULL, out);
}

static inline weir_status make_device_slabs(weir_any_resource** out) {
  *out = make_pool(WEIR_UNLIMITED, WEIR_BACKING_SLABS, false);
  return WEIR_OK;
}

static inline weir_status make_host_slabs(weir_any_resource** out) {
  weir_any_resource* host = NULL;
  CHECK_OK(weir_host_resource_create(&host));
  return make_slabs_over(host, out);
}

static inline weir_status make_slabs_over_pool(weir_any_resource** out) {
  return make_slabs_over(make_pool(WEIR_UNLIMITED, WEIR_BACKING_AUTO, false), out);
}

/* The handle is the only owner of the BufferResource. */
static inline weir_status make_budgeted(weir_resource_ref (*get)(const weir_buffer_resource*),
                                        weir_any_resource** out) {
  const char *key = "pinned_memory", *value = "on";
  weir_any_resource* pool = NULL;
  weir_buffer_resource* br = NULL;
  CHECK_OK(make_device_pool(&pool));
  CHECK_OK(weir_buffer_resource_from_options(weir_any_resource_ref(pool), &key, &value, 1, &br));
  const weir_status status = weir_resource_ref_promote(get(br), out);
  weir_buffer_resource_release(br);
  weir_any_resource_release(pool);
  return status;
}

static inline weir_status make_budgeted_device(weir_any_resource** out) {
  return make_budgeted(weir_buffer_resource_device_ref, out);
}

static inline weir_status make_budgeted_pinned(weir_any_resource** out) {
  return make_budgeted(weir_buffer_resource_try_pinned_ref, out);
}

typedef struct resource_kind {
  const char* name;
  weir_status (*make)(weir_any_resource** out);
  bool on_host;
  bool on_device;
  bool all_equal;
} resource_kind;

static const resource_kind resource_kinds[] = {
    {"host", weir_host_resource_create, true, false, true},
    {"slabs over host", make_host_slabs, true, false, false},
    {"pinned", weir_pinned_resource_create, true, true, true},
    {"device", make_device, false, true, true},
    {"managed", make_managed, true, true, true},
    {"driver pool", make_driver_pool, false, true, false},
    {"device pool", make_device_pool, false, true, false},
    {"device pool on slabs", make_device_slabs, false, true, false},
    {"slabs over a pool", make_slabs_over_pool, false, true, false},
    {"pinned pool", make_pinned_pool, true, true, false},
    {"a BufferResource's device", make_budgeted_device, false, true, false},
    {"a BufferResource's pinned", make_budgeted_pinned, true, true, false},
};

#define RESOURCE_KIND_COUNT (sizeof resource_kinds / sizeof resource_kinds[0])

#endif
