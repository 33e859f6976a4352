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

#include "client/blas/counts.h"
#include "client/blas/description.h"
#include "client/blas/float_environment.h"
#include "client/blas/forks.h"

namespace gemm::blas {
namespace {

// A smaller call cannot repay loading the client: it is a real product with n = 500.
constexpr double kLeastWeighedFlops = 2.5e8;
constexpr int64_t kSecond = 1'000'000'000;

pthread_once_t configured = PTHREAD_ONCE_INIT;
double min_flops = kLeastWeighedFlops;
bool has_threshold = false;

std::atomic<bool> warned = false;
// For gemm, the other BLAS routines and LAPACK, since a daemon may lack the library for just one.
std::array<std::atomic<int64_t>, 3> rests_end{};
std::atomic<decltype(&GemmBlasSend)> sender = nullptr;

// The reference's CBLAS calls its Fortran routine, and so comes here a second time.
thread_local bool inside_own_cblas = false;

void Configure() {
  const FloatEnvironment environment;
  StartCounting();
  const char* const text = std::getenv("GEMM_BLAS_MIN_FLOPS");
  if (text == nullptr || *text == '\0') return;
  has_threshold = true;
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

Outcome Send(const Call& call, const Alternative* alternative, Cause& cause) {
  const int programs_errno = errno;
  int cancel_state = 0;  // A BLAS call is no cancellation point.
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  const bool loaded = LoadSender(cause);
  const Outcome outcome = loaded ? sender.load()(call, alternative, cause) : Outcome::kFailed;
  pthread_setcancelstate(cancel_state, nullptr);
  errno = programs_errno;
  return outcome;
}

// Unless it is sent, the call can be repeated.
Outcome TrySending(const Call& call, const OwnRoutine& name, const void* routine) {
  if (call.flops < min_flops)
    return has_threshold ? Outcome::kBelowThreshold : Outcome::kFasterHere;
  FloatEnvironment environment;
  if (!environment.is_ordinary()) return Outcome::kMode;
  std::atomic<int64_t>& resting_until = rests_end[(call.routine ? 1 : 0) + (call.info ? 1 : 0)];
  const int64_t began = Nanoseconds();
  if (began < resting_until) return Outcome::kFailed;
  const Alternative alternative{
      routine, !has_threshold, &name, [](const Alternative& same) {
        return static_cast<const OwnRoutine*>(same.context)->LibraryOf(same.routine);
      }};
  Cause cause{};
  const Outcome outcome = Send(call, &alternative, cause);
  if (outcome == Outcome::kRounded) environment.RaiseInexact();
  if (outcome < Outcome::kTooLarge) return outcome;
  if (!warned.exchange(true)) {
    std::fprintf(stderr,
                 "gemm_blas: %s; calls that gemmd cannot serve go to the program's own BLAS\n",
                 cause.data());
  }
  // So that failed attempts take little of the program's time.
  const int64_t now = Nanoseconds();
  if (outcome == Outcome::kFailed) {
    resting_until = now + std::clamp(10 * (now - began), kSecond, 120 * kSecond);
  }
  return outcome;
}

// For a program with no other routine of that name.
Outcome SendOrExit(const Call& call) {
  const FloatEnvironment environment;
  Cause cause{"gemmd rounds to nearest, but this thread has another rounding mode"};
  if (environment.rounds_to_nearest() && WasSent(Send(call, nullptr, cause)))
    return Outcome::kRounded;
  std::fprintf(stderr, "gemm_blas: %s; and the program has no BLAS of its own\n", cause.data());
  std::exit(1);
}

bool IsWorkspaceQuery(const Arguments& arguments) {
  return std::ranges::any_of(kWorkspaces, [&](const std::array<Role, 2>& roles) {
    return arguments.Has(roles[1]) && arguments.Integer(roles[1]) == -1;
  });
}

// gemmd needs none of them, but a call must be as valid with it as without.
void CheckWorkspaces(Arguments& arguments, const Description& description, void* own) {
  for (size_t i = 0; i < kWorkspaces.size(); ++i) {
    const Role size = kWorkspaces[i][1];
    if (!arguments.Has(size) || arguments.Integer(size) >= description.workspaces[i]) continue;
    const bool may_do = description.less_may_do && own != nullptr && arguments.first_bad() == 0;
    arguments.Require(
        may_do && static_cast<double>(arguments.Integer(size)) >= arguments.AskForWork(own), size);
  }
}

// For a program with no other routine of that name. LAPACK leaves a size that serves in the first
// element of each workspace.
void TellWorkspaces(const Arguments& arguments, const Description& description) {
  for (size_t i = 0; i < kWorkspaces.size(); ++i) {
    const auto [array, size] = kWorkspaces[i];
    const bool always = arguments.form().routine() == Routine::kLstsq && arguments.Has(array);
    if (always || arguments.Has(size)) arguments.Store(array, description.workspaces[i]);
  }
}

}  // namespace

Word Serve(OwnRoutine& name, Interface interface, const void* caller,
           const std::array<double, 2>& factors, Word first, va_list rest) {
  const auto [own, integers] = name.For(caller);
  if (integers == Integers::kUnknown) {
    name.Refuse("it is a function of the program's own; rename it, or run without the preload");
  }
  Arguments arguments(name.form(), interface, integers == Integers::k64, factors, first, rest);
  const bool is_query = IsWorkspaceQuery(arguments);
  if (own != nullptr && (is_query || inside_own_cblas)) return arguments.PassTo(own);
  const Description description(arguments);
  if (!is_query) CheckWorkspaces(arguments, description, own);
  if (arguments.first_bad() != 0) {
    if (own != nullptr) return arguments.PassTo(own);  // Its xerbla may never return.
    arguments.ReportBad();
    return 0;
  }
  if (is_query) {
    arguments.Store(Role::kInfo, 0);
    TellWorkspaces(arguments, description);
    return 0;
  }

  pthread_once(&configured, Configure);
  CountedCall counted(name.form());
  const Outcome outcome =
      own != nullptr ? TrySending(description.call, name, own) : SendOrExit(description.call);
  counted.Count(outcome);
  Word result = 0;
  if (own == nullptr) {
    TellWorkspaces(arguments, description);
  } else if (WasSent(outcome)) {
    if (arguments.Has(Role::kLwork)) arguments.Query(own, arguments.Address(Role::kWork));
  } else {
    inside_own_cblas = interface == Interface::kCblas;
    result = arguments.PassTo(own);
    inside_own_cblas = false;
  }
  counted.End();
  return result;
}

}  // namespace gemm::blas
