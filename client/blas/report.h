// What became of a program's calls. The preloaded library counts, and it or `gemm-client run`
// prints.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "client/blas/call.h"
#include "client/blas/routines.h"

namespace gemm::blas {

/// If this variable is set, it names a file that holds the Counts.
inline constexpr const char* kCountsVariable = "GEMM_BLAS_COUNTS";

/// It lies in memory that several processes share.
struct Counts {
  static constexpr uint64_t kMark = 0x31'73'61'6c'62'6d'65'67;

  struct OfForm {
    std::array<std::atomic<int64_t>, kOutcomes> calls{};
    std::atomic<int64_t> sent_ns = 0;
    std::atomic<int64_t> kept_ns = 0;
  };
  static_assert(std::atomic<int64_t>::is_always_lock_free, "a lock would be one process's own");

  OfForm& Of(Form form) { return forms[form.entry][form.letter_index]; }
  int64_t Total() const;

  /// Prints the report to standard error, and counts from 0 again. It uses the C library alone.
  void PrintAndClear();

  uint64_t mark = kMark;
  std::array<std::array<OfForm, kTypeLetters.size()>, kEntries.size()> forms{};
};

}  // namespace gemm::blas
