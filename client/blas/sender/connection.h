#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>

#include "gemm/client.h"

namespace gemm::blas {

/// Never destroyed: other threads may be in a call when the program exits. It is made under no
/// lock, which a fork could leave held.
inline const Client& TheClient() {
  static constinit std::atomic<const Client*> client = nullptr;
  if (const Client* none = nullptr; client == nullptr) {
    // The program has a BLAS of its own, so a daemon that is lost or full is not worth a long wait.
    const auto* const fresh = new Client({.retry_for = std::chrono::seconds(1)});
    if (!client.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *client;
}

/// On a thread that blocks signals, as the threads that the client starts from there then do too.
/// So the program's signals reach only its own threads, the caller among them.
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

}  // namespace gemm::blas
