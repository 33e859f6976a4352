#include "server/device/cuda/cublas_library.h"

#include <dlfcn.h>

#include "common/base/text.h"

namespace gemm {
namespace {

void* Loaded(void* found) {
  if (found == nullptr) Fail(ErrorCode::kDeviceFailure, "cuBLAS cannot be loaded: ", dlerror());
  return found;
}

}  // namespace

void* CublasLibrary::Open() {
  return Loaded(dlopen(Cat("libcublasLt.so.", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY | RTLD_LOCAL));
}

void* CublasLibrary::Find(const char* name) const { return Loaded(dlsym(handle_, name)); }

const CublasLibrary& Cublas() {
  static const CublasLibrary kLibrary;
  return kLibrary;
}

}  // namespace gemm
