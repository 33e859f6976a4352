#include "server/store/shared_file.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>

#include <cerrno>

#include "common/base/text.h"

namespace gemm {

std::shared_ptr<const Descriptor> SharedFile::Create(int64_t bytes) {
  Descriptor file(memfd_create("gemmd-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    Fail(ErrorCode::kSystem, "cannot make shared memory: ", SystemMessage(errno));
  }
  return std::make_shared<const Descriptor>(std::move(file));
}

void SharedFile::Pin() {
  if (pinned_) return;
  if (!device_.traits().shares_host_memory) mapping_.Populate();
  try {
    device_.Pin(bytes());
    pinned_ = true;
  } catch (const std::exception& failure) {
    static std::atomic<bool> told = false;
    if (told.exchange(true)) return;
    spdlog::warn("shared memory is not pinned, which costs a copy: {}", failure.what());
  }
}

void SharedFile::Unpin() {
  if (pinned_.exchange(false)) device_.Unpin(bytes());
}

}  // namespace gemm
