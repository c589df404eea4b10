/* Only to link against: it has the driver's name and is never loaded. */
int cuInit(void) { return 1; }
int cuDevicePrimaryCtxRetain(void) { return 1; }
int cuCtxSetCurrent(void) { return 1; }
int cuMemAlloc_v2(void) { return 1; }
int cuMemFree_v2(void) { return 1; }
