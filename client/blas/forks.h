// What keeps a fork in one thread from leaving its child with half of another thread's work.
#pragma once

namespace gemm::blas {

/// A lock that no fork interrupts. Its holder must not call the dynamic linker.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();
};

/// For calls of dlopen, dlsym and dlclose. Forks wait until there is none, but at most 10 s: one in
/// a library's constructor holds the very lock that these calls wait for. Any number may exist.
class LinkerUse {
 public:
  LinkerUse();
  LinkerUse(const LinkerUse&) = delete;
  LinkerUse& operator=(const LinkerUse&) = delete;
  ~LinkerUse();
};

/// To be called between loading the sender and using it, with no LinkerUse. A fork runs only the
/// handlers that there were when it began, so this waits for those that are under way.
void AwaitEarlierForks();

/// Whether this process comes from a fork that neither of the above could hold off. It can then
/// neither load the sender nor use it.
bool ForkWasUnsafe();

}  // namespace gemm::blas
