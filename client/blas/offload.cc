#include "client/blas/offload.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "client/blas/counts.h"
#include "client/blas/float_environment.h"
#include "client/blas/forks.h"

namespace gemm::blas {
namespace {

constexpr double kDefaultMinFlops = 2e9;  // A real product with n = 1000.

pthread_once_t configured = PTHREAD_ONCE_INIT;
double min_flops = kDefaultMinFlops;

std::atomic<bool> warned = false;
std::atomic<double> resting_until = 0;
std::atomic<decltype(&GemmBlasSend)> sender = nullptr;

double Seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) * 1e-9);
}

void Configure() {
  const FloatEnvironment environment;
  StartCounting();
  const char* const text = std::getenv("GEMM_BLAS_MIN_FLOPS");
  if (text == nullptr || *text == '\0') return;
  auto* const plain = newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  min_flops = strtod_l(text, &end, plain);
  freelocale(plain);
  if (*end == '\0' && min_flops >= 0) return;
  min_flops = INFINITY;
  std::fputs(
      "gemm_blas: GEMM_BLAS_MIN_FLOPS must be a number that is not negative, such as 0 or 2e9; "
      "all calls go to the program's own BLAS\n",
      stderr);
}

double FlopsOf(const Call& call) {
  const bool is_complex = call.type == ElementType::kC64 || call.type == ElementType::kC128;
  return (is_complex ? 8.0 : 2.0) * static_cast<double>(call.m) * static_cast<double>(call.n) *
         static_cast<double>(call.k);
}

void* OpenSender() {
  const LinkerUse use;
  void* const library = dlopen("libgemm_blas_sender.so", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? dlsym(library, "GemmBlasSend") : nullptr;
}

bool LoadSender(Cause& cause) {
  if (ForkWasUnsafe()) {
    std::snprintf(cause.data(), cause.size(),
                  "this process was forked while the client was loading");
    return false;
  }
  if (sender != nullptr) return true;
  void* const entry = OpenSender();
  if (entry == nullptr) {
    std::snprintf(cause.data(), cause.size(), "%s", dlerror());
    return false;
  }
  AwaitEarlierForks();
  sender = reinterpret_cast<decltype(&GemmBlasSend)>(entry);
  return true;
}

Outcome Send(const Call& call, bool has_own_blas, Cause& cause) {
  const int programs_errno = errno;
  int cancel_state = 0;  // A BLAS call is no cancellation point.
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  const bool loaded = LoadSender(cause);
  const Outcome outcome = loaded ? sender.load()(call, has_own_blas, cause) : Outcome::kFailed;
  pthread_setcancelstate(cancel_state, nullptr);
  errno = programs_errno;
  return outcome;
}

bool TrySending(const Call& call) {
  FloatEnvironment environment;
  const double began = Seconds();
  if (!environment.is_ordinary() || began < resting_until) return false;
  Cause cause{};
  const Outcome outcome = Send(call, true, cause);
  if (outcome == Outcome::kRounded) environment.RaiseInexact();
  if (outcome == Outcome::kExact || outcome == Outcome::kRounded) return true;
  if (outcome == Outcome::kMayRaise) return false;
  if (!warned.exchange(true)) {
    std::fprintf(stderr,
                 "gemm_blas: %s; calls that gemmd cannot serve go to the program's own BLAS\n",
                 cause.data());
  }
  // So that failed attempts take little of the program's time.
  const double now = Seconds();
  if (outcome == Outcome::kFailed) resting_until = now + std::clamp(10 * (now - began), 1.0, 120.0);
  return false;
}

}  // namespace

bool Offload(const Call& call) {
  pthread_once(&configured, Configure);
  const bool done = FlopsOf(call) >= min_flops && TrySending(call);
  done ? CountSent() : CountKept();
  return done;
}

void OffloadOrExit(const Call& call) {
  pthread_once(&configured, Configure);
  const FloatEnvironment environment;
  Cause cause{"gemmd rounds to nearest, but this thread has another rounding mode"};
  if (!environment.rounds_to_nearest() || Send(call, false, cause) != Outcome::kRounded) {
    std::fprintf(stderr, "gemm_blas: %s; and the program has no BLAS of its own\n", cause.data());
    std::exit(1);
  }
  CountSent();
}

}  // namespace gemm::blas
