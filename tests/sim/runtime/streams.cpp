// Streams, events and graphs.

#include "runtime.hpp"

using runtime::as;

cudaError_t cudaStreamCreate(cudaStream_t* stream) { FORWARD(cuStreamCreate(stream, 0)); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  FORWARD(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  FORWARD(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  FORWARD(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  FORWARD(cuStreamGetPriority(stream, priority));
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  FORWARD(cuStreamGetFlags(stream, flags));
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  FORWARD(cuStreamGetId(stream, id));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { FORWARD(cuStreamDestroy(stream)); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { FORWARD(cuStreamQuery(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { FORWARD(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  FORWARD(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  FORWARD(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { FORWARD(cuEventCreate(event, 0)); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  FORWARD(cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { FORWARD(cuEventDestroy(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  FORWARD(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  FORWARD(flags == 0 ? cuEventRecord(event, stream) : CUDA_ERROR_NOT_SUPPORTED);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { FORWARD(cuEventQuery(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { FORWARD(cuEventSynchronize(event)); }

// The simulated driver has the first form of this call.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  FORWARD(cuEventElapsedTime(milliseconds, start, end));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  FORWARD(cuIpcGetEventHandle(as<CUipcEventHandle>(handle), event));
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  FORWARD(cuIpcOpenEventHandle(event, *as<CUipcEventHandle>(&handle)));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime::with_driver(
      [&] { return cuThreadExchangeStreamCaptureMode(as<CUstreamCaptureMode>(mode)); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  FORWARD(cuStreamBeginCapture(stream, CUstreamCaptureMode(mode)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  FORWARD(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  FORWARD(cuStreamIsCapturing(stream, as<CUstreamCaptureStatus>(status)));
}

// CUDA 13 gave the plain names to the forms with edge data.
#if CUDART_VERSION >= 13000
#define cudaStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo
#define cudaGraphNodeGetDependencies_v2 cudaGraphNodeGetDependencies
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** frontier, size_t* count) {
  FORWARD(cuStreamGetCaptureInfo(stream, as<CUstreamCaptureStatus>(status), as<cuuint64_t>(id),
                                 graph, frontier, count));
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* found,
                                         size_t* count) {
  FORWARD(cuGraphNodeGetDependencies(node, found, count));
}
#endif

cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** frontier,
                                        const cudaGraphEdgeData** edges, size_t* count) {
  FORWARD(cuStreamGetCaptureInfo_v3(stream, as<CUstreamCaptureStatus>(status), as<cuuint64_t>(id),
                                    graph, frontier, as<const CUgraphEdgeData*>(edges), count));
}

cudaError_t cudaGraphNodeGetDependencies_v2(cudaGraphNode_t node, cudaGraphNode_t* found,
                                            cudaGraphEdgeData* edges, size_t* count) {
  FORWARD(cuGraphNodeGetDependencies_v2(node, found, as<CUgraphEdgeData>(edges), count));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  FORWARD(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  FORWARD(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  FORWARD(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { FORWARD(cuGraphDestroy(graph)); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  FORWARD(cuGraphExecDestroy(executable));
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  FORWARD(cuUserObjectCreate(object, data, destroy, references, flags));
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  FORWARD(cuUserObjectRelease(object, count));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  FORWARD(cuGraphRetainUserObject(graph, object, count, flags));
}
