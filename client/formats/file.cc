#include "client/formats/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <random>
#include <utility>

#include "common/text.h"

namespace gemm {
namespace {

[[noreturn]] void FailToWrite(std::string_view name) {
  Fail(ErrorCode::kSystem, "cannot write ", name, ": ", SystemMessage(errno));
}

void WriteAll(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written < 0) FailToWrite(name);
    bytes.remove_prefix(written);
  }
}

std::atomic<const char*> unfinished_file = nullptr;

void RemoveAndDie(int signal) {
  if (const char* path = unfinished_file) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// A signal that is ignored, as under nohup, stays ignored.
void RemoveOnSignals(const char* path) {
  unfinished_file = path;
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, and says why.
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (std::signal(signal, RemoveAndDie) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace

FileContents ReadFile(const std::string& path) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) Refuse(SystemMessage(errno));
  if (path != "-" && S_ISREG(status.st_mode) && status.st_size > 0) {
    const auto size = static_cast<size_t>(status.st_size);
    void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (mapped == MAP_FAILED) Fail(ErrorCode::kSystem, SystemMessage(errno));
    return {{static_cast<const char*>(mapped), size},
            {mapped, [size](void* memory) { munmap(memory, size); }}};
  }
  auto text = std::make_shared<std::string>();
  std::array<char, 65536> block{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()))) {
    if (count < 0) Refuse(SystemMessage(errno));
    text->append(block.data(), count);
  }
  return {*text, text};
}

void StandardOutput::Write(std::string_view bytes) {
  WriteAll(STDOUT_FILENO, bytes, "to standard output");
}

OutputFile::OutputFile(const std::filesystem::path& path) {
  std::error_code error;
  path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  // What is still a link has a target that does not exist yet.
  for (int hops = 0; !error && std::filesystem::is_symlink(path_); ++hops) {
    if (hops == MAXSYMLINKS) Refuse("cannot write it: ", SystemMessage(ELOOP));
    path_ = std::filesystem::weakly_canonical(
        path_.parent_path() / std::filesystem::read_symlink(path_), error);
  }
  if (error) Refuse("cannot write it: ", error.message());
  if (access(path_.parent_path().c_str(), W_OK | X_OK) != 0) {
    Refuse("cannot write in its folder: ", SystemMessage(errno));
  }
  if (std::filesystem::exists(path_)) {
    if (!std::filesystem::is_regular_file(path_)) Refuse("it exists, and is not a regular file");
    if (access(path_.c_str(), W_OK) != 0) Refuse("cannot write it: ", SystemMessage(errno));
  }
  // Permissions do not tell all. The trial is removed, lest a process that is killed leave it.
  try {
    Open();
  } catch (const Error& failure) {
    Discard();
    Refuse(failure.what());
  }
  Discard();
}

OutputFile::~OutputFile() { Discard(); }

void OutputFile::Discard() {
  if (std::exchange(file_, Descriptor())) unlink(temporary_.c_str());
  unfinished_file = nullptr;
}

void OutputFile::CheckRoom(int64_t bytes) const {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(path_.parent_path(), error);
  // Some file systems report no size at all.
  if (error || space.capacity == 0 || std::cmp_less_equal(bytes, space.free)) return;
  Fail(ErrorCode::kSystem, "the result needs at least ", FormatSize(bytes), ", but its disk has ",
       FormatSize(static_cast<int64_t>(space.free)), " free");
}

void OutputFile::Open() {
  if (file_) return;
  temporary_ = path_.parent_path() / Cat(".gemm-client-", std::random_device()());
  RemoveOnSignals(temporary_.c_str());
  file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  struct stat old{};
  if (!file_ || (stat(path_.c_str(), &old) == 0 && fchmod(file_.get(), old.st_mode) != 0)) {
    FailToWrite(Quote(path_.native()));
  }
}

void OutputFile::Write(std::string_view bytes) {
  Open();
  WriteAll(file_.get(), bytes, Quote(path_.native()));
}

void OutputFile::Commit() {
  Open();
  if (fsync(file_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    FailToWrite(Quote(path_.native()));
  }
  file_ = Descriptor();
}

}  // namespace gemm
