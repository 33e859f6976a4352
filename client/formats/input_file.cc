#include "client/formats/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "common/base/text.h"
#include "common/os/descriptor.h"

namespace gemm {
namespace {

// Touching a mapped page that its file has lost raises SIGBUS. This one turns to zeros instead.
class MappedFile {
 public:
  MappedFile(const Descriptor& file, size_t size)
      : memory_(mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0)), size_(size) {
    if (memory_ == MAP_FAILED) Fail(ErrorCode::kSystem, SystemMessage(errno));
    outer_ = innermost.exchange(this);
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    sigaction(SIGBUS, &previous_, nullptr);
    innermost = outer_;
    munmap(memory_, size_);
  }

  std::string_view bytes() const { return {static_cast<const char*>(memory_), size_}; }
  bool lost_pages() const { return lost_pages_; }

 private:
  static void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
    for (MappedFile* one = innermost; one != nullptr; one = one->outer_) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(one->memory_);
      if (offset >= one->size_) continue;
      one->lost_pages_ = true;
      constexpr int kZeros = MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS;
      if (mmap(one->memory_, one->size_, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
    }
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static inline std::atomic<MappedFile*> innermost = nullptr;

  void* memory_;
  size_t size_;
  std::atomic<bool> lost_pages_ = false;
  MappedFile* outer_ = nullptr;
  struct sigaction previous_{};
};

// A rename or a new link changes the status time, and none of the bytes.
std::optional<FileVersion> VersionOfFile(const Descriptor& file) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) Refuse(SystemMessage(errno));
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return FileVersion{{status.st_dev, status.st_ino},
                     status.st_size,
                     {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
}

FileContents ReadToEnd(const Descriptor& file) {
  GrowingContents contents;
  std::array<char, 65536> block{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()))) {
    if (count < 0) Refuse(SystemMessage(errno));
    contents.Append({block.data(), static_cast<size_t>(count)});
  }
  return std::move(contents).Finish();
}

}  // namespace

// realloc moves a large block's pages, and not its bytes.
void GrowingContents::Append(std::string_view bytes) {
  if (size_ + bytes.size() > capacity_) {
    capacity_ = std::max(size_ + bytes.size(), capacity_ + (capacity_ / 2));
    char* old = memory_.release();
    void* grown = std::realloc(old, capacity_);
    memory_.reset(grown != nullptr ? static_cast<char*>(grown) : old);
    if (grown == nullptr) throw std::bad_alloc();
  }
  size_ += bytes.copy(memory_.get() + size_, bytes.size());
}

FileContents GrowingContents::Finish() && {
  const std::string_view bytes(memory_.get(), size_);
  return {bytes, std::move(memory_)};
}

std::optional<FileVersion> WithFile(const std::string& path,
                                    const std::function<void(const FileContents&)>& use) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::optional<FileVersion> version = VersionOfFile(file);
  std::optional<MappedFile> mapped;
  if (path != "-" && version && version->size > 0) mapped.emplace(file, version->size);
  const auto check = [&] {
    if (VersionOfFile(file) != version) FailAsChanged();
    if (mapped && mapped->lost_pages()) Fail(ErrorCode::kSystem, SystemMessage(EIO));
  };
  try {
    use(mapped ? FileContents{mapped->bytes(), nullptr, check} : ReadToEnd(file));
  } catch (const std::exception&) {
    check();
    throw;
  }
  check();
  return version;
}

void FailAsChanged() {
  Fail(ErrorCode::kSystem, "it changed while it was read; try again once it has been written");
}

}  // namespace gemm
