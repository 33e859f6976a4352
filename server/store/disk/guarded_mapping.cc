#include "server/store/disk/guarded_mapping.h"

#include <sys/mman.h>

#include <csignal>
#include <fstream>
#include <map>
#include <mutex>

#include "server/store/disk/files.h"

namespace gemm {

// The handler may take the lock: the signal comes from touching a mapped byte, which no holder
// does.
struct GuardedMapping::Registry {
  static Registry& Get() {
    static auto* const registry = new Registry;  // Threads may outlast static objects.
    return *registry;
  }

  Registry() {
    struct sigaction action{};
    action.sa_sigaction = [](int, siginfo_t* info, void*) { Get().Handle(*info); };
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &before);
  }

  void Handle(const siginfo_t& info) {
    if (info.si_code > 0 && Break(static_cast<std::byte*>(info.si_addr))) return;
    sigaction(SIGBUS, &before, nullptr);
    raise(SIGBUS);
  }

  bool Break(std::byte* address) {
    const std::lock_guard lock(mutex);
    const auto found = by_end.upper_bound(address);
    if (found == by_end.end() || address < found->second->bytes_.data()) return false;
    found->second->broken_ = true;
    const std::span<std::byte> bytes = found->second->bytes_;
    return mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
  }

  struct sigaction before{};
  std::mutex mutex;  // Guards by_end.
  std::map<std::byte*, GuardedMapping*> by_end;
};

GuardedMapping::GuardedMapping(const Descriptor& file, const std::filesystem::path& path,
                               int64_t bytes, bool writable) {
  void* const address = mmap(nullptr, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                             MAP_SHARED, file.get(), 0);
  CheckFileCall(address != MAP_FAILED, "map", path);
  bytes_ = {static_cast<std::byte*>(address), static_cast<size_t>(bytes)};
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  registry.by_end.emplace(bytes_.data() + bytes, this);
}

GuardedMapping::~GuardedMapping() {
  Registry& registry = Registry::Get();
  std::unique_lock lock(registry.mutex);
  registry.by_end.erase(bytes_.data() + bytes_.size());
  lock.unlock();
  munmap(bytes_.data(), bytes_.size());
}

int64_t GuardedMapping::Most() {
  int64_t most = 65530;  // Linux's default.
  std::ifstream("/proc/sys/vm/max_map_count") >> most;
  return most / 2;
}

}  // namespace gemm
