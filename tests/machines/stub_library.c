enum { CUDA_ERROR_STUB_LIBRARY = 34 };

int cuInit(unsigned flags) {
  (void)flags;
  return CUDA_ERROR_STUB_LIBRARY;
}
