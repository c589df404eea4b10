/* Controls for the simulated driver. Look these up in "libcuda.so.1" with dlsym or ctypes; their
 * absence means that the driver is a real one. A misspelt name ends the process.
 *
 * Settings. Each is also read, when the library loads, from WEIR_SIM_<NAME> (sizes such as 2GiB).
 *   devices         2       number of devices, up to 8; with 0, cuInit finds none
 *   memory          80GiB   size of each device
 *   pinned_memory   none    limit on pinned and registered bytes
 *   address_space   none    limit on reserved addresses
 *   driver_version  13000   from the environment, an older version also removes the newer calls
 *   vmm, page_export, memory_pools, peer_access, rdma, host_mapping, host_register, ipc
 *                   1       whether the devices support these
 *   host_pointers   1       with 0, kernels cannot use registered memory's address, as under WSL 2
 *   host_page_tables
 *                   0       the devices use them, so a copy reads pageable memory only when it runs
 *   own_ipc         0       a process may open its own IPC handles
 *   edge_data       0       the eight bytes reported for every graph edge; the order is unchanged
 *   frontier_data   0       the same for the edges that a capturing stream's next node will have
 *   every_function  0       cuGetProcAddress finds any name; one that is not simulated always fails
 *   stub            0       every call fails like a toolkit's stub library
 *   sticky_error    0       every call returns this code, as after a lost context
 *   background      1       work runs by itself within about a millisecond; with 0, only when it is
 *                           waited for, queried twice or followed by a callback
 *   queries_run_work
 *                   1       with 0, querying work twice does not make it run either
 *   kernel_data     1       with 0, kernels are checked for order but touch no bytes, which is fast
 *   strict_exit     0       a call during exit, or in a forked child, is also a fault
 *   expect_faults   0       faults are counted but do not fail the process
 *   trace           0       print every call and its result on standard error
 *
 * Counters.
 *   faults, injected, injected_releases (those that hit a call which gives something back),
 *   host_waits, invalidated_captures                         since the process began
 *   streams, events, graphs, user_objects, pools, allocations, mappings, pages, reservations,
 *   reserved_bytes, device_bytes, pinned_bytes, queued       now
 *
 * A fault is an unordered access, an illegal address, an unmap under pending work, a bad free or
 * range, a dead handle, or a driver call from a callback. It is printed on standard error and
 * appended to the file WEIR_SIM_FAULT_LOG, and the process exits with status 70 when it ends. */
#ifndef WEIR_SIM_H
#define WEIR_SIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The value of a setting or a counter. */
uint64_t weir_sim_get(const char* name);
void weir_sim_set(const char* name, uint64_t value);

/* How often a driver function has been called; with NULL, all of them. "_v2" may be left off. */
uint64_t weir_sim_calls(const char* function);

/* Lets `skip` calls of a function pass, then makes the next `count` return `code` and do nothing.
 * With NULL, this concerns every call that the calling thread makes. */
void weir_sim_fail(const char* function, uint64_t skip, uint64_t count, int code);
void weir_sim_stop_failing(void);

/* Runs `callback` once, at the start of this thread's next call of a function, as if another thread
 * had run just then. */
void weir_sim_interrupt(const char* function, void (*callback)(void*), void* data);

/* Keeps a stream busy until the result is released. A hold of a minute is a fault. */
uint64_t weir_sim_hold(void* stream);
void weir_sim_release(uint64_t hold);

/* Runs all work that can run. The host learns nothing from it, so it orders nothing. */
void weir_sim_run(void);

/* Declares that the CPU reads or writes memory now: a fault if unfinished work clashes. */
void weir_sim_host_access(const void* address, size_t bytes, int write);

void weir_sim_last_fault(char* buffer, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
