#include "client/blas/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstring>
#include <span>

#include "client/blas/forks.h"

namespace gemm::blas {
namespace {

// Calls `read` while no library can come or go. It must not call the dynamic linker.
template <class Read>
void WithLibraries(Read read) {
  const auto visit = [](dl_phdr_info* first, size_t /*size*/, void* data) {
    (*static_cast<Read*>(data))(*first);
    return 1;
  };
  const ForkBarrier lock;  // A child would find the lock of dl_iterate_phdr held for ever.
  dl_iterate_phdr(visit, &read);
}

// These four are for use inside WithLibraries.
const link_map* MapOf(int library) {
  const link_map* map = library < 0 ? nullptr : _r_debug.r_map;
  for (; map != nullptr && library > 0; --library) map = map->l_next;
  return map;
}

int NumberOf(const link_map* wanted) {
  int library = 0;
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next, ++library) {
    if (map == wanted) return library;
  }
  return -1;
}

// A name without a folder means the first library that has it.
bool Means(const char* name, const link_map& library) {
  if (std::strchr(name, '/') != nullptr) return std::strcmp(name, library.l_name) == 0;
  const auto has_name = [&](const link_map& map) {
    return std::strcmp(name, basename(map.l_name)) == 0;
  };
  if (!has_name(library)) return false;
  const link_map* first = _r_debug.r_map;
  while (!has_name(*first)) first = first->l_next;
  return first == &library;
}

bool Needs(const link_map& user, const link_map& used) {
  if (user.l_ld == nullptr) return false;
  uintptr_t strings = 0;
  for (const auto* entry = user.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
  }
  if (strings < user.l_addr) strings += user.l_addr;  // A read-only section is not relocated.
  for (const auto* entry = user.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != DT_NEEDED) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* const needed = reinterpret_cast<const char*>(strings + entry->d_un.d_val);
    if (Means(needed, used)) return true;
  }
  return false;
}

void* Open(int library) {
  Path path;
  return PathOf(library, path) ? dlopen(path.data(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

}  // namespace

uint64_t LibraryChanges() {
  uint64_t changes = 0;
  WithLibraries([&](const dl_phdr_info& info) { changes = info.dlpi_adds + info.dlpi_subs; });
  return changes;
}

// dladdr would also search the library's symbols, which takes far longer.
int LibraryAt(const void* address) {
  struct Search {
    uintptr_t address;
    int library = 0;
  } search{reinterpret_cast<uintptr_t>(address)};
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& same = *static_cast<Search*>(data);
    for (const auto& part : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (part.p_type == PT_LOAD && same.address - info->dlpi_addr - part.p_vaddr < part.p_memsz)
        return 1;
    }
    ++same.library;
    return 0;
  };
  const ForkBarrier lock;
  return dl_iterate_phdr(visit, &search) != 0 ? search.library : -1;
}

bool PathOf(int library, Path& path) {
  const link_map* map = nullptr;
  WithLibraries([&](const dl_phdr_info&) {
    map = MapOf(library);
    if (map != nullptr) std::snprintf(path.data(), path.size(), "%s", map->l_name);
  });
  return map != nullptr;
}

// A library that an earlier one needs was loaded along with that.
int RootOf(int library) {
  WithLibraries([&](const dl_phdr_info&) {
    const link_map* root = MapOf(library);
    for (const link_map* map = root; map != nullptr; map = map->l_prev) {
      if (Needs(*map, *root)) root = map;
    }
    library = NumberOf(root);
  });
  return library;
}

void* FindIn(int library, const char* name) {
  void* const handle = Open(library);
  if (handle == nullptr) return nullptr;
  void* const found = dlsym(handle, name);
  dlclose(handle);
  const int preloaded = LibraryAt(reinterpret_cast<const void*>(&FindIn));
  return found == nullptr || LibraryAt(found) == preloaded ? nullptr : found;
}

void* FindBeside(const void* address, const char* name) {
  const int library = LibraryAt(address);
  void* const found = FindIn(library, name);
  return LibraryAt(found) == library ? found : nullptr;
}

void PinLibraryAt(const void* address) { Open(LibraryAt(address)); }

}  // namespace gemm::blas
