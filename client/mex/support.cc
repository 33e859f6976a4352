#include "support.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

static_assert(MX_HAS_INTERLEAVED_COMPLEX, "build with -R2018a");

#ifdef HAVE_OCTAVE
// How Octave recognises such a file.
// NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage)
extern "C" const int __mx_has_interleaved_complex__ = 1;
#endif

namespace gemm::mex {
namespace {

// The one in the bin/ that goes with the client library, or else the one on the PATH.
std::string DaemonProgram() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&ParseElementType), &library) == 0) return "gemmd";
  const std::filesystem::path folder = std::filesystem::path(library.dli_fname).parent_path();
  for (const char* relative : {"../bin/gemmd", "../../bin/gemmd"}) {
    if (std::error_code unreadable; exists(folder / relative, unreadable)) return folder / relative;
  }
  return "gemmd";
}

const Client& TheClient() {
  Connection& connection = TheConnection();
  const char* const variable = std::getenv("GEMM_SERVER");
  const std::string server = variable != nullptr ? variable : "";
  if (!connection.client || connection.server != server) {
    connection.client = std::make_unique<Client>(ClientOptions{.private_daemon = DaemonProgram()});
    connection.server = server;
  }
  return *connection.client;
}

void WarnOnce(const Report& report) {
  if (!report.private_daemon || report.backend != "cpu") return;
  if (std::exchange(TheConnection().warned, true)) return;
  const std::string note = TheClient().Info().backend_note;
  mexWarnMsgIdAndTxt("gemm:cpu", "the private gemmd runs on the CPU%s%s", note.empty() ? "" : ": ",
                     note.c_str());
}

}  // namespace

void Refuse(const std::string& message) { throw Error(ErrorCode::kInvalidArgument, message); }

ElementType TypeOf(bool is_double, bool is_complex) {
  using enum ElementType;
  if (is_complex) return is_double ? kC128 : kC64;
  return is_double ? kF64 : kF32;
}

View ViewOf(const mxArray* array, std::string_view name) {
  const std::string subject(name);
  if (!mxIsDouble(array) && !mxIsSingle(array)) {
    Refuse(subject + " is " + mxGetClassName(array) + ", but must be single or double");
  }
  if (mxIsSparse(array)) Refuse(subject + " is sparse; pass full(" + subject + ")");
  if (const auto dimensions = mxGetNumberOfDimensions(array); dimensions != 2) {
    Refuse(subject + " has " + std::to_string(dimensions) + " dimensions, but must be a matrix");
  }
#ifdef HAVE_OCTAVE
  // Octave 7 overruns its heap when mxGetData expands a complex diagonal matrix.
  if (mxIsComplex(array)) {
    auto* given = const_cast<mxArray*>(array);
    mxArray* full = nullptr;
    mexCallMATLAB(1, &full, 1, &given, "full");
    array = full;
  }
#endif
  const ViewSpec spec{.type = TypeOf(mxIsDouble(array), mxIsComplex(array)),
                      .rows = static_cast<int64_t>(mxGetM(array)),
                      .cols = static_cast<int64_t>(mxGetN(array)),
                      .layout = Layout::kColMajor};
  const auto* const data = static_cast<const std::byte*>(mxGetData(array));
  return {{data, mxGetNumberOfElements(array) * SizeOf(spec.type)}, spec};
}

mxArray* Multiply(const View& a, const View& b, MultiplyOptions options) {
  using enum ElementType;
  Report report;
  options.report = &report;
  options.result_layout = Layout::kColMajor;
  // The array is made afterwards, so that shapes that do not fit are refused before it is.
  const Matrix product = TheClient().Multiply(a, b, options);
  const ElementType type = product.type();
  const mxClassID precision = type == kF32 || type == kC64 ? mxSINGLE_CLASS : mxDOUBLE_CLASS;
  // Octave 7 gives a complex array half of the memory that it needs, so this brings its own.
  mxArray* const result =
      mxCreateNumericMatrix(0, 0, precision, type == kC64 || type == kC128 ? mxCOMPLEX : mxREAL);
  mxSetM(result, product.rows());
  mxSetN(result, product.cols());
  if (const std::span<const std::byte> bytes = product.view().bytes(); !bytes.empty()) {
    void* const data = mxMalloc(bytes.size());
    std::copy_n(bytes.data(), bytes.size(), static_cast<std::byte*>(data));
    mxFree(mxGetData(result));
    mxSetData(result, data);
  }
  WarnOnce(report);
  return result;
}

mxArray* Guarded(const std::function<mxArray*()>& body) {
  // gRPC's threads outlive any call, so `clear` must not unload its code.
  if (mexIsLocked() == 0) mexLock();
  const char* identifier = "gemm:failed";
  std::array<char, 1024> message{};
  try {
    return body();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidArgument) identifier = "gemm:invalidArgument";
    std::snprintf(message.data(), message.size(), "%s", error.what());
  }
  mexErrMsgIdAndTxt(identifier, "%s", message.data());
  return nullptr;
}

}  // namespace gemm::mex
