// Weir for C++17. It needs no CUDA, CCCL or RMM header; the bridges to those are weir/cccl.hpp,
// weir/rmm.hpp, weir/thrust.hpp and weir/nanovdb.hpp.
#pragma once

#include <weir/adaptors.hpp>
#include <weir/allocator.hpp>
#include <weir/any_resource.hpp>
#include <weir/buffer.hpp>
#include <weir/buffer_resource.hpp>
#include <weir/device_scalar.hpp>
#include <weir/observers.hpp>
#include <weir/options.hpp>
#include <weir/owning_ref.hpp>
#include <weir/pool.hpp>
#include <weir/registered_stream.hpp>
#include <weir/resource_ref.hpp>
#include <weir/resources.hpp>
#include <weir/scratch_pool.hpp>
#include <weir/sync_from_async.hpp>
#include <weir/values.hpp>
