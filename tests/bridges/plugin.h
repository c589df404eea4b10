/* What each of the two shared objects in two_versions.cpp offers. Only C types cross. */
#pragma once

#include <weir/weir.h>

struct plugin {
  int rmm_version;
  /* Makes the resource current in this object's RMM. */
  void (*install)(weir_resource_ref resource);
  /* Through that RMM's current resource. NULL if it threw that RMM's out_of_memory. */
  void* (*allocate)(size_t bytes);
  void (*deallocate)(void* ptr, size_t bytes);
  /* A resource of that RMM's, which refuses more than 1 GiB. */
  weir_resource_ref (*own_resource)(void);
  /* Copies to and from an rmm::device_buffer, so it needs a GPU. */
  int (*round_trip)(int value);
};
