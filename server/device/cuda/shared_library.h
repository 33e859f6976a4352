#pragma once

#include <dlfcn.h>

#include <string>

#include "common/base/text.h"

namespace gemm {

/// A library that is loaded by name, so that one gemmd also starts on a machine without it. It
/// stays loaded. Throws kDeviceFailure, with the loader's reason.
class SharedLibrary {
 public:
  SharedLibrary(const char* title, const std::string& file)
      : title_(title), handle_(Checked(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL))) {}

  void* Find(const char* name) const { return Checked(dlsym(handle_, name)); }

 private:
  void* Checked(void* found) const {
    if (found == nullptr) Fail(ErrorCode::kDeviceFailure, title_, " cannot be loaded: ", dlerror());
    return found;
  }

  const char* title_;
  void* handle_;
};

/// If it cannot be loaded, the next call tries again.
template <class Library>
const Library& Loaded() {
  static const Library kLibrary;
  return kLibrary;
}

}  // namespace gemm

/// Declares a member with the name and the type of a function, in a class that derives from it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define GEMM_LOADED(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(#name))
