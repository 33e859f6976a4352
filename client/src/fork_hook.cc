#include "client/src/fork_hook.h"

#include <pthread.h>

#include <mutex>
#include <utility>

namespace gemm {
namespace {

struct Hooks {
  std::mutex mutex;  // Guards `all`, and is held across a fork.
  std::list<ForkHook::Actions> all;
};

// Never destroyed, since a static Client may outlive it.
Hooks& TheHooks() {
  static auto* const hooks = new Hooks;
  return *hooks;
}

template <auto kAction>
void RunAll() {
  const bool before = kAction == &ForkHook::Actions::before;
  if (before) TheHooks().mutex.lock();
  for (const ForkHook::Actions& actions : TheHooks().all) (actions.*kAction)();
  if (!before) TheHooks().mutex.unlock();
}

}  // namespace

ForkHook::ForkHook(Actions actions) {
  Hooks& hooks = TheHooks();
  static std::once_flag once;
  std::call_once(once, pthread_atfork, RunAll<&Actions::before>, RunAll<&Actions::in_parent>,
                 RunAll<&Actions::in_child>);
  const std::lock_guard lock(hooks.mutex);
  place_ = hooks.all.insert(hooks.all.end(), std::move(actions));
}

ForkHook::~ForkHook() {
  const std::lock_guard lock(TheHooks().mutex);
  TheHooks().all.erase(place_);
}

}  // namespace gemm
