// A call of any routine, as the preloaded library hands it to the sender.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/matrix/part.h"
#include "gemm/element_type.h"
#include "gemm/routine.h"

namespace gemm::blas {

/// One of the program's matrices, vectors or numbers. It is column-major.
struct Array {
  void* data = nullptr;
  ElementType type = ElementType::kF64;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t leading = 0;  ///< 0 if the call has no such array.
  Part part{};

  explicit operator bool() const { return leading != 0; }
};

/// Which eigenvalues syevr is to give, and where it says so.
struct Selection {
  int64_t first = 0;  ///< Of those that count from 0.
  int64_t end = 0;
  Array above{};  ///< If there are these two, they choose instead.
  Array up_to{};
  Array found{};
  Array support{};
};

/// The inputs and outputs are those of the Routine, and for gemm those of kGemmt. A row-major call
/// has become the column-major one that does the same.
struct Call {
  std::optional<Routine> routine{};  ///< Absent for gemm.
  ElementType type = ElementType::kF64;
  Triangle triangle = Triangle::kLower;
  Side side = Side::kLeft;
  Transpose transpose_a = Transpose::kNone;
  Transpose transpose_b = Transpose::kNone;
  bool unit_diagonal = false;
  bool full = false;
  bool conjugate_alpha = false;
  Array alpha{};
  Array beta{};  ///< If there is one, the last input is C.
  Array rcond{};
  Array info{};
  std::array<Array, 3> inputs{};
  std::array<Array, 5> outputs{};
  std::optional<Selection> selection{};
  double flops = 0;
};

/// What became of a call. The first two mean that the outputs have the result.
enum class Outcome {
  kExact,  ///< Nothing was rounded.
  kRounded,
  kFasterHere,
  kBelowThreshold,
  kMode,      ///< The thread's floating-point mode is not the default.
  kValues,    ///< Only the program's own library can say what comes of them, or set the flags.
  kTooLarge,  ///< Another call may well be served.
  kFailed,
};
inline constexpr size_t kOutcomes = static_cast<size_t>(Outcome::kFailed) + 1;

constexpr bool WasSent(Outcome outcome) { return outcome <= Outcome::kRounded; }

/// What the sender needs to measure the library that a routine is in.
struct OwnLibrary {
  void* gemm = nullptr;  ///< For real numbers of the call's precision, if there is one.
  bool is_cblas = false;
  int (*threads)() = nullptr;  ///< If it can tell how many it uses.
};

/// The routine that the program would have called.
struct Alternative {
  const void* routine;
  bool is_weighed;  ///< Whether the call is to stay with it, if that is expected to be faster.
  const void* context;
  OwnLibrary (*inspect)(const Alternative&);  ///< Slow.
};

using Cause = std::array<char, 512>;

/// The sender's entry point, for a call whose arguments are valid. Unless it is sent, its inputs
/// are as they were, though its other outputs may have been written. `cause` is set if gemmd
/// refused it or failed. Without an `alternative`, it is sent whatever its values.
extern "C" Outcome GemmBlasSend(const Call& call, const Alternative* alternative,
                                Cause& cause) noexcept;

}  // namespace gemm::blas
