// The part of the drop-in BLAS that needs the client library. It is loaded at the first large call.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <future>
#include <map>
#include <mutex>

#include "client/blas/sender/execution.h"
#include "client/blas/sender/speed_file.h"
#include "common/base/text.h"
#include "common/ops/routine.h"
#include "common/os/fork.h"
#include "common/os/parallel.h"

namespace gemm::blas {
namespace {

// Never destroyed: other threads may be in a call when the program exits. It is made under no lock,
// which a fork could leave held.
const Client& TheClient() {
  static constinit std::atomic<const Client*> client = nullptr;
  if (const Client* none = nullptr; client == nullptr) {
    // The program has a BLAS of its own, so a daemon that is lost or full is not worth a long wait.
    const auto* const fresh = new Client({.retry_for = std::chrono::seconds(1)});
    if (!client.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *client;
}

// On a thread that blocks signals, as the threads that the client starts from there then do too. So
// the program's signals reach only its own threads, the caller among them.
template <class Body>
auto Apart(Body body) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  return std::async(std::launch::async,
                    [&] {
                      pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
                      return body();
                    })
      .get();
}

// Decides for a process which calls are sent. Its threads wait while one of them measures.
class Chooser {
 public:
  bool Sends(const Call& call, const Alternative& alternative) {
    const std::lock_guard lock(mutex_);
    if (!libraries_.contains(alternative.routine)) {
      libraries_[alternative.routine] = alternative.inspect(alternative);
    }
    const OwnLibrary& library = libraries_[alternative.routine];
    if (library.gemm == nullptr) return false;
    if (!server_) server_ = Apart([] { return TheClient().Info(); });
    const int threads = library.threads != nullptr ? std::max(library.threads(), 1) : 0;
    const std::pair key(library.gemm, threads);
    if (!speeds_.contains(key)) speeds_[key] = SpeedsFor(library, RealType(call.type), threads);
    return IsWorthSending(call, speeds_[key], server_->backend == "cuda", CallersWith(threads));
  }

 private:
  // A program that lowers its library's threads as it runs, as scikit-learn does, has its own.
  static int CallersWith(int threads) {
    const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
    const bool by_user = std::ranges::any_of(
        std::array{"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}, is_set);
    return threads == 1 && !by_user ? UsableCores() : 1;
  }

  Speeds SpeedsFor(const OwnLibrary& library, ElementType type, int threads) const {
    const ServerInfo& server = server_.value();
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), host.size() - 1);
    Dl_info file{};
    dladdr(library.gemm, &file);
    // A private daemon has a new socket each time.
    const std::string subject = EscapeWhole(Cat(
        type, " on ", host.data(), " with ", UsableCores(), " cores; ",
        file.dli_fname != nullptr ? std::filesystem::weakly_canonical(file.dli_fname).string() : "",
        " with ", threads, " threads; ", server.devices.at(0).name, " at ",
        server.address.starts_with("unix:") ? "a local socket" : server.address));
    return KeptSpeeds(subject, [&] {
      Speeds speeds = Apart([&] { return MeasureServer(TheClient(), type); });
      speeds.own_flops = MeasureOwnLibrary(library, type);
      return speeds;
    });
  }

  std::mutex mutex_;  // Guards all that follows.
  std::optional<ServerInfo> server_;
  std::map<const void*, OwnLibrary> libraries_;  // By the program's routines.
  std::map<std::pair<void*, int>, Speeds> speeds_;
};

}  // namespace

extern "C" Outcome GemmBlasSend(const Call& call, const Alternative* alternative,
                                Cause& cause) noexcept {
  try {
    if (alternative != nullptr && alternative->is_weighed &&
        !ProcessWide<Chooser>().Sends(call, *alternative)) {
      return Outcome::kFasterHere;
    }
    return Apart([&] { return Execute(TheClient(), call, alternative != nullptr); });
  } catch (const std::exception& failure) {
    std::snprintf(cause.data(), cause.size(), "%s", failure.what());
    const auto* error = dynamic_cast<const Error*>(&failure);
    switch (error != nullptr ? error->code() : ErrorCode::kInternal) {
      case ErrorCode::kTooLarge: return Outcome::kTooLarge;
      case ErrorCode::kNumerical: return Outcome::kValues;
      default: return Outcome::kFailed;
    }
  }
}

}  // namespace gemm::blas
