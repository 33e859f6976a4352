// What the MEX functions share. They need interleaved complex numbers: `mex -R2018a`.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "gemm/client.h"
#include "mex.h"

namespace gemm::mex {

[[noreturn]] void Refuse(const std::string& message);

ElementType TypeOf(bool is_double, bool is_complex);

/// Refuses anything but a full single or double matrix, calling it `name`.
View ViewOf(const mxArray* array, std::string_view name);

/// The product, as a new array.
mxArray* Multiply(const View& a, const View& b, MultiplyOptions options);

/// Returns what `body` makes, or raises its exception as an error of the interpreter's.
mxArray* Guarded(const std::function<mxArray*()>& body);

struct Connection {
  std::string server;  ///< GEMM_SERVER, when the client was made.
  std::unique_ptr<Client> client;
  bool warned = false;
};

/// Inline, so that all MEX files of a process share it, and with it one private daemon.
inline Connection& TheConnection() {
  static auto* const connection = new Connection;
  return *connection;
}

}  // namespace gemm::mex
