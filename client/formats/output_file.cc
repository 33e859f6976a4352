#include "client/formats/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <map>
#include <random>
#include <utility>

#include "common/base/text.h"

namespace gemm {
namespace {

[[noreturn]] void FailToWrite(std::string_view name) {
  Fail(ErrorCode::kSystem, "cannot write ", name, ": ", SystemMessage(errno));
}

[[noreturn]] void FailToKeep(std::string_view what) {
  Fail(ErrorCode::kSystem, "its ", what, " cannot be kept: ", SystemMessage(errno),
       "; write another file, or delete it first");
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

// By name. An access control list is one of them.
std::map<std::string, std::string> ExtendedAttributes(const std::string& path) {
  std::string names(XATTR_LIST_MAX, '\0');
  const ssize_t length = listxattr(path.c_str(), names.data(), names.size());
  if (length < 0 && errno != ENOTSUP) FailToWrite(Quote(path));
  names.resize(std::max<ssize_t>(length, 0));
  std::map<std::string, std::string> attributes;
  for (const std::string_view view : Split(names, '\0')) {
    const std::string name(view);
    // These vouch for the old contents, so the system drops or renews them on any write.
    if (name.empty() || name == "security.capability" || name == "security.ima" ||
        name == "security.evm") {
      continue;
    }
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t size = getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    if (size < 0) FailToKeep(Cat("attribute ", Quote(name)));
    attributes[name] = value.substr(0, size);
  }
  return attributes;
}

}  // namespace

void WriteAll(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written < 0) FailToWrite(name);
    bytes.remove_prefix(written);
  }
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
    TakeOverAttributes();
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
  // Nobody else may open it until it has the old file's permissions.
  const mode_t mode = access(path_.c_str(), F_OK) == 0 ? 0600 : 0666;
  file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file_) FailToWrite(Quote(path_.native()));
}

void OutputFile::TakeOverAttributes() {
  struct stat old{};
  struct stat own{};
  if (stat(path_.c_str(), &old) != 0) return;
  if (old.st_nlink > 1) {
    Fail(ErrorCode::kSystem, "it has ", old.st_nlink, " hard links, and the others would keep the ",
         "old contents; write another file, or delete it first");
  }
  if (fstat(file_.get(), &own) != 0) FailToWrite(Quote(path_.native()));
  if ((own.st_uid != old.st_uid || own.st_gid != old.st_gid) &&
      fchown(file_.get(), old.st_uid, old.st_gid) != 0) {
    FailToKeep(own.st_uid != old.st_uid ? "owner" : "group");
  }
  auto inherited = ExtendedAttributes(temporary_);  // From the folder.
  for (const auto& [name, value] : ExtendedAttributes(path_)) {
    if (const auto same = inherited.extract(name); same && same.mapped() == value) continue;
    if (fsetxattr(file_.get(), name.c_str(), value.data(), value.size(), 0) != 0) {
      FailToKeep(Cat("attribute ", Quote(name)));
    }
  }
  for (const auto& [name, value] : inherited) {
    if (fremovexattr(file_.get(), name.c_str()) != 0) FailToKeep("permissions");
  }
  if (fchmod(file_.get(), old.st_mode) != 0) FailToKeep("permissions");
}

void OutputFile::Write(std::string_view bytes) {
  Open();
  WriteAll(file_.get(), bytes, Quote(path_.native()));
}

const std::string& OutputFile::TemporaryPath() {
  Open();
  return temporary_;
}

void OutputFile::Commit() {
  Open();
  About(Quote(path_.native()), [&] { TakeOverAttributes(); });
  if (fsync(file_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    FailToWrite(Quote(path_.native()));
  }
  file_ = Descriptor();
  // So that the new name outlasts a power cut, where the folder allows it.
  const Descriptor folder(open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

}  // namespace gemm
