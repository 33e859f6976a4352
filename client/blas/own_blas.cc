#include "client/blas/own_blas.h"

#include <dlfcn.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "client/blas/forks.h"
#include "client/blas/libraries.h"

extern "C" [[gnu::visibility("default")]] void gemm_blas_is_here() {}

namespace gemm::blas {
namespace {

// A routine's name, as what its library puts before and after each name.
struct Spelling {
  using Text = std::array<char, 48>;

  Spelling(const char* name, Form routine_form) : whole(name), form(routine_form) {
    const size_t stem = whole.rfind(form.stem());
    prefix = {name, stem - 1};
    suffix = name + stem + form.stem().size();
  }

  // For "cblas_dgemm64_", "i" and "amax", it gives "cblas_idamax64_".
  Text Sibling(const char* before, const char* after, char letter) const {
    Text text{};
    std::snprintf(text.data(), text.size(), "%.*s%s%.1s%s%s", static_cast<int>(prefix.size()),
                  prefix.data(), before, &letter, after, suffix);
    return text;
  }

  void* FindSibling(const void* routine, const char* before, const char* after) const {
    return FindBeside(routine, Sibling(before, after, form.letter()).data());
  }

  bool is_cblas() const { return prefix.ends_with("cblas_"); }
  bool says_64() const { return std::strstr(suffix, "64") != nullptr; }

  std::string_view whole;
  Form form;
  std::string_view prefix;
  const char* suffix = nullptr;
};

// Some BLAS builds have 64-bit integers under the plain names. Their i?amax reads this count as
// negative, for which it returns 0 and reports no error. With 32 bits it finds the second element,
// whichever type these bytes are read as.
Integers Probe(void* amax, bool by_value) {
  alignas(16) constexpr std::array<float, 8> kElements = {1, 2, 3, 4, 5, 6, 7, 8};
  constexpr int64_t kCount = 2 - (int64_t{1} << 32);
  constexpr int64_t kStep = 1;
  using Cblas = int32_t (*)(int64_t, const float*, int64_t);
  using Fortran = int32_t (*)(const int64_t*, const float*, const int64_t*);
  const int32_t found = by_value
                            ? reinterpret_cast<Cblas>(amax)(kCount, kElements.data(), kStep)
                            : reinterpret_cast<Fortran>(amax)(&kCount, kElements.data(), &kStep);
  return found == 0 ? Integers::k64 : Integers::k32;
}

// ilaver sets three integers to small numbers.
Integers ProbeLapack(void* ilaver) {
  std::array<int64_t, 3> version = {-1, -1, -1};
  reinterpret_cast<void (*)(int64_t*, int64_t*, int64_t*)>(ilaver)(version.data(), &version[1],
                                                                   &version[2]);
  return version[0] < 0 ? Integers::k32 : Integers::k64;
}

// A library is taken for a LAPACK if it defines ilaver itself, and for a BLAS if it defines ?gemm
// and ?trsm. Many programs carry a copy of i?amax, which came with LINPACK, so that is no sign.
Integers IntegersOf(const void* routine, const Spelling& name) {
  if (routine == nullptr) return name.says_64() ? Integers::k64 : Integers::k32;
  // Another copy of this library, which then gets the call.
  if (FindBeside(routine, "gemm_blas_is_here") != nullptr) return Integers::kUnknown;
  if (name.form.is_lapack()) {
    void* const ilaver = FindBeside(routine, name.Sibling("", "ilaver", '\0').data());
    if (ilaver != nullptr) return ProbeLapack(ilaver);
  }
  const void* const gemm = name.FindSibling(routine, "", "gemm");
  if (gemm == nullptr || name.FindSibling(routine, "", "trsm") == nullptr)
    return Integers::kUnknown;
  if (name.says_64()) return Integers::k64;
  if (void* const amax = name.FindSibling(routine, "i", "amax"))
    return Probe(amax, name.is_cblas());
  // PyTorch has only a part of MKL, whose two routines are one if both have 64-bit integers.
  const void* const wide = name.FindSibling(routine, "", "gemm_64");
  if (wide == nullptr) return Integers::kUnknown;
  return wide == gemm ? Integers::k64 : Integers::k32;
}

// "dgemm" is a BLAS routine only as a second name of "dgemm_", as in MKL. Translations of the BLAS
// into C have all of these plain names, with other arguments.
Own Inspect(void* routine, const char* name, Form form) {
  const Spelling spelling(name, form);
  if (spelling.whole.ends_with('_') || spelling.is_cblas())
    return {routine, IntegersOf(routine, spelling)};
  Spelling::Text decorated{};
  std::snprintf(decorated.data(), decorated.size(), "%s_", name);
  const bool is_alias = routine == nullptr || FindBeside(routine, decorated.data()) == routine;
  return {routine, is_alias ? IntegersOf(routine, {decorated.data(), form}) : Integers::kUnknown};
}

struct Binding {
  enum class Reach {
    kEveryCaller,
    kThisCaller,
    kUntilLibrariesChange,
    kAmbiguous,
  };
  Own own;
  Reach reach;
};

// Python loads NumPy's BLAS for NumPy alone, where RTLD_NEXT does not look. A global routine
// comes first, but only for the libraries that were loaded after it.
Binding Bind(const char* name, Form form, const void* caller) {
  using enum Binding::Reach;
  void* const global = dlsym(RTLD_NEXT, name);
  const int first_global = global != nullptr ? LibraryAt(global) : INT_MAX;
  const auto bound_in = [&](int library) {
    return library >= first_global ? global : FindIn(RootOf(library), name);
  };
  void* const callers = bound_in(LibraryAt(caller));
  if (callers != nullptr && callers != global) return {Inspect(callers, name, form), kThisCaller};

  // After a tail call, the caller's address is in some other library, and any may have made it.
  // One that leads from a library with such a function to another's cannot be seen, and gets the
  // first one.
  Own own = Inspect(global, name, form);
  Binding::Reach reach = global != nullptr ? kEveryCaller : kUntilLibrariesChange;
  Path path;
  for (int library = 1; library < first_global && PathOf(library, path); ++library) {
    void* const routine = FindIn(library, name);
    if (routine == nullptr || routine == own.routine || RootOf(library) != library) continue;
    if (callers != nullptr) return {own, kThisCaller};
    const Own other = Inspect(routine, name, form);
    if (own.routine == nullptr) {
      own = other;
    } else if (other.integers == Integers::kUnknown || other.integers != own.integers) {
      return {own, kAmbiguous};
    }
    reach = kUntilLibrariesChange;
  }
  return {own, reach};
}

}  // namespace

Own OwnRoutine::For(const void* caller) {
  if (void* const global = global_.load(std::memory_order_acquire)) {
    return {global, global_integers_.load(std::memory_order_relaxed)};
  }

  struct Known {
    const OwnRoutine* routine;
    const void* caller;
    Own found;
    uint64_t changes;  // LibraryChanges() while it holds, or 0 if it always does.
  };
  thread_local std::array<Known, 251> recent{};
  const auto key = reinterpret_cast<uintptr_t>(caller) + reinterpret_cast<uintptr_t>(this);
  Known& known = recent[key % recent.size()];
  if (known.routine == this && known.caller == caller &&
      (known.changes == 0 || known.changes == LibraryChanges())) {
    if (known.changes == 0 && blas_caller_ != caller) blas_caller_ = caller;
    return known.found;
  }

  using enum Binding::Reach;
  const int programs_errno = errno;
  const LinkerUse use;
  Binding binding{};
  uint64_t changes = 0;
  while (changes != LibraryChanges()) {
    changes = LibraryChanges();
    binding = Bind(name_, form_, caller);
  }
  const auto [own, reach] = binding;
  if (reach == kAmbiguous) {
    Refuse(
        "several libraries have unlike functions of that name, and a tail call or a function "
        "pointer hides which is meant; rename your own, or run without the preload");
  }
  // Calls to a BLAS must be fast, but a program's own plugins must stay free to be unloaded.
  if (own.integers != Integers::kUnknown && reach != kUntilLibrariesChange) {
    changes = 0;
    PinLibraryAt(own.routine);
    if (reach == kThisCaller) {
      PinLibraryAt(caller);
    } else {
      global_integers_ = own.integers;
      global_ = own.routine;
    }
  }
  known = {this, caller, own, changes};
  errno = programs_errno;
  return own;
}

// The reference's CBLAS would call this library's Fortran routine, so that kind is preferred.
OwnLibrary OwnRoutine::LibraryOf(const void* routine) const {
  const LinkerUse use;
  const auto find = [&](const char* name) { return FindIn(LibraryAt(routine), name); };
  const Spelling name(name_, form_);
  const char letter = form_.real_type() == ElementType::kF32 ? 's' : 'd';
  Spelling fortran = name;
  fortran.prefix = name.prefix.starts_with("scipy_") ? "scipy_" : "";
  fortran.suffix = name.says_64() ? "_64_" : "_";
  OwnLibrary library{find(fortran.Sibling("", "gemm", letter).data())};
  if (library.gemm == nullptr)
    library.gemm = dlsym(RTLD_NEXT, fortran.Sibling("", "gemm", letter).data());
  if (library.gemm == nullptr)
    library = {find(name.Sibling("", "gemm", letter).data()), name.is_cblas()};
  fortran.suffix = name.says_64() ? "64_" : "";
  void* threads = find(fortran.Sibling("", "openblas_get_num_threads", '\0').data());
  if (threads == nullptr) threads = find("MKL_Get_Max_Threads");
  library.threads = reinterpret_cast<int (*)()>(threads);
  PinLibraryAt(routine);
  return library;
}

void OwnRoutine::Refuse(const char* cause) const {
  std::fprintf(stderr, "gemm_blas: cannot pass on a call of %s: %s\n", name_, cause);
  std::exit(1);
}

bool HasOwnBlas() {
  Path path;
  for (int i = 1; PathOf(i, path); ++i) {
    const char* const file = basename(path.data());
    if (std::strstr(file, "blas") != nullptr && std::strstr(file, "gemm_blas") == nullptr)
      return true;
  }
  return false;
}

}  // namespace gemm::blas
