#include "server/store/disk/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "common/base/text.h"

namespace gemm {

std::string QuotePath(const std::filesystem::path& path) {
  return Cat("'", EscapeWhole(path.native()), "'");
}

void CheckFileCall(bool ok, std::string_view verb, const std::filesystem::path& path) {
  if (ok) return;
  const std::string cause = SystemMessage(errno);
  Fail(ErrorCode::kSystem, "cannot ", verb, " ", QuotePath(path), ": ", cause);
}

Descriptor OpenFile(const std::filesystem::path& path, int flags) {
  Descriptor file(
      static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0600))));
  CheckFileCall(static_cast<bool>(file), "open", path);
  return file;
}

void WithFileOpen(const std::filesystem::path& path, int flags,
                  const std::function<void(const Descriptor&)>& write) {
  Descriptor file = OpenFile(path, flags);
  write(file);
  CheckFileCall(close(file.Release()) == 0, "write", path);
}

void WriteAt(const Descriptor& file, const std::filesystem::path& path, int64_t offset,
             std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset));
    CheckFileCall(count > 0, "write", path);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void Sync(const std::filesystem::path& path) {
  const Descriptor file = OpenFile(path, O_RDONLY);
  CheckFileCall(fsync(file.get()) == 0, "sync", path);
}

void Publish(const std::filesystem::path& from, const std::filesystem::path& to) {
  Sync(from);
  CheckFileCall(std::rename(from.c_str(), to.c_str()) == 0, "rename", from);
  Sync(to.parent_path());
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the path.
void MakeFolder(const std::filesystem::path& path) {
  if (access(path.c_str(), F_OK) == 0) return;
  MakeFolder(path.parent_path());
  CheckFileCall(mkdir(path.c_str(), 0700) == 0 || errno == EEXIST, "make the folder", path);
  Sync(path.parent_path());
}

}  // namespace gemm
