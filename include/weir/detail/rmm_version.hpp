// RMM's headers, and what differs between its versions.
#pragma once

#include <rmm/version_config.hpp>

#define WEIR_DETAIL_RMM (RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR)

/// 1 if this RMM has rmm::mr::device_memory_resource, which 26.06 removed.
#define WEIR_RMM_HAS_BASE_CLASS (WEIR_DETAIL_RMM < 2606)

#include <rmm/cuda_device.hpp>
#include <rmm/error.hpp>
#include <rmm/resource_ref.hpp>
#if WEIR_DETAIL_RMM < 2512
#include <rmm/mr/device/per_device_resource.hpp>
#else
#include <rmm/mr/per_device_resource.hpp>
#endif

// Shared objects built against different versions may meet in one process, with any visibility.
#define WEIR_DETAIL_PASTE(major, minor) rmm_##major##_##minor
#define WEIR_DETAIL_VERSIONED(major, minor) WEIR_DETAIL_PASTE(major, minor)
#define WEIR_DETAIL_RMM_NAMESPACE WEIR_DETAIL_VERSIONED(RMM_VERSION_MAJOR, RMM_VERSION_MINOR)
