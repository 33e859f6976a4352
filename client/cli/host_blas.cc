#include "client/cli/host_blas.h"

#include <dlfcn.h>

#include <string_view>

#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/os/openblas_kernels.h"

namespace gemm {
namespace {

// As in cblas.h.
constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;

template <class Scale>
using Gemm = void(int, int, int, int, int, int, Scale, const void*, int, const void*, int, Scale,
                  void*, int);

void* Open(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Fail(ErrorCode::kSystem, dlerror());
  return handle;
}

// Empty for any library but OpenBLAS.
std::string_view KernelsOf(void* handle) {
  auto* name = reinterpret_cast<char* (*)()>(dlsym(handle, "openblas_get_corename"));
  return name != nullptr ? name() : "";
}

void* OpenAtItsBest(const std::string& library) {
  void* handle = Open(library);
  if (!NameBetterOpenBlasKernels(KernelsOf(handle))) return handle;
  dlclose(handle);
  return Open(library);
}

}  // namespace

const char* HostBlas::RoutineFor(ElementType type) {
  switch (type) {
    case ElementType::kF32: return "cblas_sgemm";
    case ElementType::kF64: return "cblas_dgemm";
    case ElementType::kC64: return "cblas_cgemm";
    case ElementType::kC128: return "cblas_zgemm";
    default: Refuse(type, " is not f32, f64, c64 or c128, the types that a BLAS has");
  }
}

HostBlas::HostBlas(const std::string& library, ElementType type) : description_(library) {
  void* handle = OpenAtItsBest(library);
  routine_ = dlsym(handle, RoutineFor(type));
  if (routine_ == nullptr) Fail(ErrorCode::kSystem, library, " has no ", RoutineFor(type));
  if (auto* threads = reinterpret_cast<int (*)()>(dlsym(handle, "openblas_get_num_threads"))) {
    description_ = Cat("OpenBLAS, ", KernelsOf(handle), " kernels, ", threads(),
                       threads() == 1 ? " thread" : " threads");
  }
}

void HostBlas::Multiply(const MutableView& out, const View& a, const View& b) const {
  const auto n = static_cast<int>(out.spec().rows);
  const auto call = [&]<class Scale>(Scale alpha, Scale beta) {
    reinterpret_cast<Gemm<Scale>*>(routine_)(kRowMajor, kNoTranspose, kNoTranspose, n, n, n, alpha,
                                             a.bytes().data(), n, b.bytes().data(), n, beta,
                                             out.bytes().data(), n);
  };
  VisitSumType(out.spec().type, [&]<class T>(T zero) {
    const T one = Convert<T>(1);
    if constexpr (kIsComplex<T>) {
      call(static_cast<const void*>(&one), static_cast<const void*>(&zero));
    } else {
      call(one, zero);
    }
  });
}

}  // namespace gemm
