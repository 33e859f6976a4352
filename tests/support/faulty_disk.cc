#include "tests/support/faulty_disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "common/base/text.h"

namespace gemm::test {
namespace {

std::recursive_mutex faulty_disk_mutex;  // Guards the one disk, and the pointer to it.
FaultyDisk* faulty_disk = nullptr;

std::filesystem::path LinkTo(int descriptor) { return Cat("/proc/self/fd/", descriptor); }

std::filesystem::path PathOf(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink(LinkTo(descriptor), ignored);
}

std::string ContentsOf(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

}  // namespace

void WriteImage(const DiskImage& image, const std::filesystem::path& folder) {
  for (const auto& [path, contents] : image) {
    if (path.ends_with('/')) {
      std::filesystem::create_directory(folder / path);
    } else {
      std::ofstream(folder / path, std::ios::binary) << contents;
    }
  }
}

FaultyDisk::FaultyDisk(std::filesystem::path folder,
                       std::function<Fate(const FaultyDisk&, const std::string&)> judge)
    : folder_(std::move(folder)), judge_(std::move(judge)) {
  const std::lock_guard lock(faulty_disk_mutex);
  faulty_disk = this;
}

FaultyDisk::~FaultyDisk() {
  const std::lock_guard lock(faulty_disk_mutex);
  faulty_disk = nullptr;
}

std::filesystem::path FaultyDisk::Node::path() const { return LinkTo(file.get()); }

// Nothing if it has just been removed.
std::optional<ino_t> FaultyDisk::Note(const std::filesystem::path& path) const {
  Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return std::nullopt;
  nodes_.try_emplace(status.st_ino, Node{std::move(file), S_ISDIR(status.st_mode)});
  return status.st_ino;
}

FaultyDisk::Entries FaultyDisk::EntriesOf(const Node& folder) const {
  Entries entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    const std::string name = entry.path().filename();
    // Neither holds data, and both are large.
    if (name == "reserve" || name.ends_with("-shm")) continue;
    if (const std::optional<ino_t> number = Note(entry.path())) entries[name] = *number;
  }
  return entries;
}

DiskImage FaultyDisk::AfterCut(bool loses_entries, bool loses_contents) const {
  const std::lock_guard lock(faulty_disk_mutex);
  DiskImage image;
  std::vector<std::pair<std::string, ino_t>> left = {{"", Note(folder_).value()}};
  while (!left.empty()) {
    const auto [prefix, number] = left.back();
    left.pop_back();
    const Node& folder = nodes_.at(number);
    for (const auto& [name, child] : loses_entries ? folder.synced_entries : EntriesOf(folder)) {
      const Node& node = nodes_.at(child);
      if (node.is_folder) {
        image[left.emplace_back(Cat(prefix, name, "/"), child).first];
      } else {
        image[prefix + name] = loses_contents ? node.synced_contents : ContentsOf(node.path());
      }
    }
  }
  return image;
}

ssize_t FaultyDisk::Intercept(const char* name, const std::filesystem::path& path, ssize_t dropped,
                              const std::function<ssize_t()>& call) {
  std::unique_lock lock(faulty_disk_mutex);
  if (faulty_disk == nullptr || !path.native().starts_with(faulty_disk->folder_.native())) {
    lock.unlock();
    return call();
  }
  const Fate fate = faulty_disk->judge_(*faulty_disk, Cat(name, " ", path.filename().native()));
  if (fate == Fate::kDone) return call();
  errno = EIO;
  return fate == Fate::kDropped ? dropped : -1;
}

int FaultyDisk::Sync(const std::filesystem::path& path, const std::function<ssize_t()>& call) {
  return static_cast<int>(Intercept("sync", path, 0, [&]() -> ssize_t {
    std::unique_lock lock(faulty_disk_mutex);
    if (faulty_disk == nullptr) {
      lock.unlock();
      return call();
    }
    if (!path.native().starts_with(faulty_disk->folder_.native())) return 0;
    Node& node = faulty_disk->nodes_.at(faulty_disk->Note(path).value());
    if (node.is_folder) {
      node.synced_entries = faulty_disk->EntriesOf(node);
    } else {
      node.synced_contents = ContentsOf(node.path());
    }
    return 0;
  }));
}

}  // namespace gemm::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
#pragma GCC visibility push(default)
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  return gemm::test::FaultyDisk::Intercept(
      "write", gemm::test::PathOf(file), static_cast<ssize_t>(count),
      [&] { return syscall(SYS_pwrite64, file, bytes, count, offset); });
}

ssize_t pwrite64(int file, const void* bytes, size_t count, off64_t offset) {
  return pwrite(file, bytes, count, offset);
}

int fallocate(int file, int mode, off_t offset, off_t count) {
  return static_cast<int>(gemm::test::FaultyDisk::Intercept(
      "allocate", gemm::test::PathOf(file), 0,
      [&] { return syscall(SYS_fallocate, file, mode, offset, count); }));
}

int fsync(int file) {
  return gemm::test::FaultyDisk::Sync(gemm::test::PathOf(file),
                                      [&] { return syscall(SYS_fsync, file); });
}

int fdatasync(int file) { return fsync(file); }

int rename(const char* from, const char* to) noexcept {
  return static_cast<int>(gemm::test::FaultyDisk::Intercept(
      "rename", from, 0, [&] { return renameat(AT_FDCWD, from, AT_FDCWD, to); }));
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
