#include "client/blas/forks.h"

#include <pthread.h>

#include <atomic>
#include <ctime>

namespace gemm::blas {
namespace {

constexpr int kMostMillisecondsOfWaiting = 10'000;

pthread_mutex_t barrier = PTHREAD_MUTEX_INITIALIZER;  // Guards the next three.
int linker_uses = 0;
int forks_under_way = 0;
bool sender_in_use = false;
std::atomic<bool> fork_was_unsafe = false;

// With the barrier held, which it releases meanwhile. It polls, so that a child inherits no waiter.
void AwaitZero(const int& count) {
  int cancel_state = 0;  // A fork is no cancellation point.
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  for (int waited = 0; count > 0 && waited < kMostMillisecondsOfWaiting; ++waited) {
    constexpr timespec kMillisecond{.tv_sec = 0, .tv_nsec = 1'000'000};
    pthread_mutex_unlock(&barrier);
    nanosleep(&kMillisecond, nullptr);
    pthread_mutex_lock(&barrier);
  }
  pthread_setcancelstate(cancel_state, nullptr);
}

void BeforeFork() {
  pthread_mutex_lock(&barrier);
  ++forks_under_way;
  AwaitZero(linker_uses);
}

void InParent() {
  --forks_under_way;
  pthread_mutex_unlock(&barrier);
}

void InChild() {
  if (linker_uses > 0 || sender_in_use) fork_was_unsafe = true;
  linker_uses = 0;
  forks_under_way = 0;
  pthread_mutex_unlock(&barrier);
}

// It follows InChild in just those forks that run the sender's handlers too.
void InChildWithSender() { fork_was_unsafe = false; }

[[gnu::constructor]] void WatchForks() { pthread_atfork(BeforeFork, InParent, InChild); }

}  // namespace

ForkBarrier::ForkBarrier() { pthread_mutex_lock(&barrier); }
ForkBarrier::~ForkBarrier() { pthread_mutex_unlock(&barrier); }

LinkerUse::LinkerUse() {
  const ForkBarrier lock;
  ++linker_uses;
}

LinkerUse::~LinkerUse() {
  const ForkBarrier lock;
  --linker_uses;
}

void AwaitEarlierForks() {
  pthread_atfork(nullptr, nullptr, InChildWithSender);
  const ForkBarrier lock;
  AwaitZero(forks_under_way);
  sender_in_use = true;
}

bool ForkWasUnsafe() { return fork_was_unsafe; }

}  // namespace gemm::blas
