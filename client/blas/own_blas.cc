#include "client/blas/own_blas.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace gemm::blas {
namespace {

using Path = std::array<char, PATH_MAX>;

bool IsOurs(const void* address) {
  Dl_info theirs{};
  Dl_info ours{};
  return dladdr(address, &theirs) != 0 && dladdr(reinterpret_cast<void*>(&IsOurs), &ours) != 0 &&
         theirs.dli_fbase == ours.dli_fbase;
}

// In a library that is loaded, or in what that depends on. The library then stays loaded.
void* FindIn(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const found = dlsym(handle, name);
  if (found != nullptr && !IsOurs(found)) return found;
  dlclose(handle);
  return nullptr;
}

// False past the last. The path is copied, since dlopen may not be called during the walk.
bool LoadedLibrary(int index, Path& path) {
  struct Walk {
    int left;
    Path& path;
  } walk{index, path};
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    Walk& own = *static_cast<Walk*>(data);
    if (own.left-- > 0) return 0;
    std::snprintf(own.path.data(), own.path.size(), "%s", library->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &walk) != 0;
}

// Python loads NumPy's BLAS for NumPy alone, where RTLD_NEXT does not look. After a tail call, the
// caller's address is in some other library, so the last resort is any that has the name.
void* FindLocal(const void* caller, const char* name) {
  Dl_info library{};
  void* found = dladdr(caller, &library) != 0 ? FindIn(library.dli_fname, name) : nullptr;
  Path path;
  for (int i = 1; found == nullptr && LoadedLibrary(i, path); ++i)
    found = FindIn(path.data(), name);
  return found;
}

}  // namespace

void* OwnRoutine::For(const void* caller) {
  if (void* const global = global_.load(std::memory_order_acquire)) return global;

  struct Known {
    const OwnRoutine* routine;
    const void* caller;
    void* found;
  };
  thread_local std::array<Known, 251> recent{};
  Known& known = recent[reinterpret_cast<uintptr_t>(caller) % recent.size()];
  if (known.routine == this && known.caller == caller && known.found != nullptr) return known.found;
  if (void* const next = dlsym(RTLD_NEXT, name_)) return global_ = next;
  known = {this, caller, FindLocal(caller, name_)};
  return known.found;
}

bool HasOwnBlas() {
  Path path;
  for (int i = 1; LoadedLibrary(i, path); ++i) {
    const char* const file = basename(path.data());
    if (std::strstr(file, "blas") != nullptr && std::strstr(file, "gemm_blas") == nullptr)
      return true;
  }
  return false;
}

}  // namespace gemm::blas
