/* Host memory in containers and on machines with two sockets. */
#include <errno.h>
#include <linux/mempolicy.h>

#include "fixtures.h"
#include "pretend.h"

#define PRETENDING(test) (pretend_begin(), RUN(test), pretend_end())
#define CHECK_REFUSED(call, status, words) (CHECK_EQUAL(call, status), CHECK_MESSAGE_HAS(words))
#define CHECK_FULL(call, words) CHECK_REFUSED(call, WEIR_ERROR_OUT_OF_MEMORY, words)

static weir_status try_out(weir_resource_ref resource, size_t bytes) {
  void* block = NULL;
  const weir_status status = weir_allocate_sync(resource, bytes, 0, &block);
  if (status == WEIR_OK) CHECK_OK(weir_deallocate_sync(resource, block, bytes, 0));
  return status;
}

static weir_status pin_on(int node, size_t bytes) {
  weir_pool_properties* properties = NULL;
  weir_any_resource* pool = NULL;
  CHECK_OK(weir_pool_properties_create(&properties));
  CHECK_OK(weir_pool_properties_set_numa_node(properties, node));
  weir_status status = weir_pinned_pool_create(properties, &pool);
  if (status == WEIR_OK) status = try_out(REF(pool), bytes);
  weir_any_resource_release(pool);
  weir_pool_properties_destroy(properties);
  return status;
}

static weir_status pin(size_t bytes) { return pin_on(-1, bytes); }

static void only_a_named_node_must_be_bound(void) {
  CHECK(pin(MIB) == WEIR_OK && mbind_mode == MPOL_PREFERRED);
  CHECK(pin_on(1, MIB) == WEIR_OK && mbind_mode == MPOL_BIND);
  mbind_error = EPERM;
  CHECK_OK(pin(MIB));
  CHECK_REFUSED(pin_on(1, MIB), WEIR_ERROR_UNSUPPORTED, "NUMA node 1");
}

static void a_full_node_refuses_only_those_who_cannot_leave_it(void) {
  pretend_file("/sys/devices/system/node/node0/meminfo",
               "Node 0 MemTotal: 1048576 kB\nNode 0 MemFree: 20480 kB\n"
               "Node 0 Inactive(file): 81920 kB\n");
  CHECK_OK(pin_on(0, 16 * MIB));
  CHECK_FULL(pin_on(0, 48 * MIB), "NUMA node 0");
  CHECK_OK(pin_on(1, 48 * MIB));
  CHECK_OK(pin(48 * MIB));
  pretend_file("/proc/self/status", "Mems_allowed_list:\t0\n");
  CHECK_FULL(pin(48 * MIB), "NUMA node 0");
}

/* Each leaves 100 MiB of 1 GiB, half of that in cached files. */
static void in_a_pod(void) {
  pretend_file("/proc/self/cgroup", "0::/pod/job\n");
  pretend_file("/sys/fs/cgroup/pod/job/memory.max", "max\n");
  pretend_file("/sys/fs/cgroup/pod/memory.max", "1073741824\n");
  pretend_file("/sys/fs/cgroup/pod/memory.current", "1021313024\n");
  pretend_file("/sys/fs/cgroup/pod/memory.stat", "file 999999999\ninactive_file 52428800\n");
}

static void in_an_old_docker(void) {
  pretend_file("/proc/self/cgroup", "5:pids:/docker/1f\n4:cpu,memory:/docker/1f\n0::/\n");
  pretend_file("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  pretend_file("/sys/fs/cgroup/memory/memory.usage_in_bytes", "1021313024\n");
  pretend_file("/sys/fs/cgroup/memory/memory.stat", "total_inactive_file 52428800\n");
}

static void a_containers_limit_is_out_of_memory(void (*enter)(void)) {
  weir_any_resource *plain = made(weir_pinned_resource_create), *device = made(make_device_pool);
  weir_buffer_resource* br = NULL;
  int64_t share = 0;
  int devices = 0;
  CHECK_OK(weir_buffer_resource_create(REF(device), NULL, -1, 1, NULL, &br));
  enter();
  CHECK_OK(pin(32 * MIB));
  CHECK_FULL(pin(48 * MIB), "container's memory limit of 1.0 GiB");
  CHECK_OK(try_out(REF(plain), 32 * MIB));
  CHECK_FULL(try_out(REF(plain), 48 * MIB), "container");
  CHECK_OK(try_out(weir_buffer_resource_host_ref(br), 32 * MIB));
  CHECK_FULL(try_out(weir_buffer_resource_host_ref(br), 48 * MIB), "container");
  pretend_file("/proc/meminfo", "MemAvailable: 8388608 kB\nSwapFree: 1048576 kB\n");
  CHECK_OK(try_out(weir_buffer_resource_host_ref(br), 48 * MIB));
  CHECK_FULL(pin(48 * MIB), "container");

  const char *key = "pinned_max_pool_size", *all = "100%";
  KIT_CALL(cuDeviceGetCount, (int*), (&devices));
  CHECK_OK(weir_option_get(&key, &all, 1, key, 0, &share));
  CHECK_EQUAL(share, 1024 * MIB / devices);
  weir_buffer_resource_release(br);
  weir_any_resource_release(device);
  weir_any_resource_release(plain);
}

static void memory_that_another_process_takes_meanwhile_is_noticed(void) {
  in_a_pod();
  pretend_file("/sys/fs/cgroup/pod/memory.current", "1\n");
  pretend_file_later("/sys/fs/cgroup/pod/memory.current", 2, "1073741824\n");
  CHECK_FULL(pin(256 * MIB), "container");
}

static void the_drivers_own_pinned_memory_cannot_be_put_on_a_node(void) {
  void (*set)(const char*, uint64_t);
  if (!only_simulated()) return;
  SIM_CONTROL(set, "weir_sim_set");
  set("host_pointers", 0);
  CHECK_OK(pin(MIB));
  CHECK_REFUSED(pin_on(1, MIB), WEIR_ERROR_UNSUPPORTED, "NUMA node");
  set("host_pointers", 1);
}

int main(void) {
  kit_init();
  PRETENDING(only_a_named_node_must_be_bound());
  PRETENDING(a_full_node_refuses_only_those_who_cannot_leave_it());
  PRETENDING(a_containers_limit_is_out_of_memory(in_a_pod));
  PRETENDING(a_containers_limit_is_out_of_memory(in_an_old_docker));
  PRETENDING(memory_that_another_process_takes_meanwhile_is_noticed());
  PRETENDING(the_drivers_own_pinned_memory_cannot_be_put_on_a_node());
  return 0;
}
