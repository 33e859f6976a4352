#include "client/blas/counts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <new>

#include "client/blas/own_blas.h"
#include "client/blas/report.h"

namespace gemm::blas {
namespace {

struct Log {
  const pid_t first_process = getpid();
  std::atomic<bool> printed = false;
  Counts counts;
};

Log* own_log = nullptr;
Counts* counts = nullptr;

bool WantsLog() {
  const char* const text = std::getenv("GEMM_BLAS_LOG");
  return text != nullptr && *text != '\0' && std::strcmp(text, "0") != 0;
}

// Null if there is none, as for a process that is started after `gemm-client run` has ended.
Counts* MapCountsOfRun() {
  const char* const path = secure_getenv(kCountsVariable);
  const int file = path != nullptr ? open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW) : -1;
  if (file < 0) return nullptr;
  uint64_t mark = 0;
  const bool fits = read(file, &mark, sizeof mark) == sizeof mark && mark == Counts::kMark &&
                    lseek(file, 0, SEEK_END) == sizeof(Counts);
  void* const memory =
      fits ? mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
           : MAP_FAILED;
  close(file);
  return memory != MAP_FAILED ? static_cast<Counts*>(memory) : nullptr;
}

[[gnu::constructor]] void CountFromTheStart() { StartCounting(); }

// A child that outlives the first process, as a daemon does, prints what has been added since.
[[gnu::destructor]] void PrintLog() {
  if (own_log == nullptr) return;
  const bool is_first = getpid() == own_log->first_process;
  if (!is_first && !own_log->printed && (kill(own_log->first_process, 0) == 0 || errno != ESRCH))
    return;
  own_log->printed = true;
  // The shells and tools that a program starts inherit LD_PRELOAD, and have nothing to report.
  if (counts->Total() > 0 || (is_first && HasOwnBlas())) counts->PrintAndClear();
}

}  // namespace

void StartCounting() {
  if (counts != nullptr) return;
  const int programs_errno = errno;
  counts = MapCountsOfRun();
  errno = programs_errno;
  if (counts != nullptr || !WantsLog()) return;
  // NOLINTNEXTLINE(misc-const-correctness): it overlooks the placement new.
  void* const memory =
      mmap(nullptr, sizeof(Log), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return;
  own_log = new (memory) Log;
  counts = &own_log->counts;
}

int64_t Nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

CountedCall::CountedCall(Form form) : form_(form), began_(counts != nullptr ? Nanoseconds() : 0) {}

void CountedCall::Count(Outcome outcome) {
  was_sent_ = WasSent(outcome);
  if (counts != nullptr) ++counts->Of(form_).calls[static_cast<size_t>(outcome)];
}

void CountedCall::End() const {
  if (counts == nullptr) return;
  Counts::OfForm& of_form = counts->Of(form_);
  (was_sent_ ? of_form.sent_ns : of_form.kept_ns) += Nanoseconds() - began_;
}

}  // namespace gemm::blas
