#include "client/blas/counts.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "client/blas/own_blas.h"

namespace gemm::blas {
namespace {

struct Counts {
  const pid_t first_process = getpid();
  std::atomic<bool> printed = false;
  std::atomic<int64_t> sent = 0;
  std::atomic<int64_t> kept = 0;
};
static_assert(std::atomic<int64_t>::is_always_lock_free, "a lock would be one process's own");

Counts* counts = nullptr;

bool WantsLog() {
  const char* const text = std::getenv("GEMM_BLAS_LOG");
  return text != nullptr && *text != '\0' && std::strcmp(text, "0") != 0;
}

[[gnu::constructor]] void CountFromTheStart() { StartCounting(); }

// A child that outlives the first process, as a daemon does, prints what has been added since.
[[gnu::destructor]] void PrintLog() {
  if (counts == nullptr) return;
  const bool is_first = getpid() == counts->first_process;
  if (!is_first && !counts->printed && (kill(counts->first_process, 0) == 0 || errno != ESRCH))
    return;
  counts->printed = true;
  const int64_t sent = counts->sent.exchange(0);
  const int64_t kept = counts->kept.exchange(0);
  // The shells and tools that a program starts inherit LD_PRELOAD, and have nothing to report.
  if (sent + kept == 0 && !(is_first && HasOwnBlas())) return;
  std::fprintf(stderr, "gemm_blas: %" PRId64 " calls sent, %" PRId64 " kept\n", sent, kept);
}

}  // namespace

void StartCounting() {
  if (counts != nullptr || !WantsLog()) return;
  // NOLINTNEXTLINE(misc-const-correctness): it overlooks the placement new.
  void* const memory =
      mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) counts = new (memory) Counts;
}

void CountSent() {
  if (counts != nullptr) ++counts->sent;
}

void CountKept() {
  if (counts != nullptr) ++counts->kept;
}

}  // namespace gemm::blas
