#include "server/store/disk/folder.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/os/settings_file.h"
#include "server/store/disk/files.h"
#include "server/store/disk/index.h"
#include "server/store/ids.h"

namespace gemm {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormatLead = "gemmd data folder, format ";
constexpr const char* kFormatFile = "FORMAT";
constexpr const char* kIndexFile = "index.db";
constexpr const char* kReserveFile = "reserve";
constexpr const char* kIncomingFolder = "incoming";
constexpr const char* kMatrixFolder = "matrices";
constexpr const char* kExtension = ".npy";

// Bytes of the file `lock`. Each span has a byte for every number of 12 hexadecimal digits.
constexpr int64_t kOpeningByte = 0;
constexpr int64_t kLastingDaemonByte = 1;
constexpr int64_t kSpan = int64_t{1} << 48;
constexpr int64_t kDaemonBytes = kSpan;
constexpr int64_t kHostBytes = 3 * kSpan;

int64_t HexNumber(std::string_view digits) {
  int64_t number = 0;
  digits = digits.substr(0, 12);
  std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return number;
}

// The same in all containers of a host, unlike its name.
int64_t HostNumber() {
  const std::string id = ReadSettingsFile("/proc/sys/kernel/random/boot_id");
  return HexNumber(Split(id, '-').back());
}

// False if another has it. The locks belong to the open file, so they end with the process.
bool LockBytes(const Descriptor& file, const fs::path& folder, int command, short type,
               int64_t first, int64_t count = 1) {
  struct flock range{};
  range.l_type = type;
  range.l_start = first;
  range.l_len = count;
  const bool done = TEMP_FAILURE_RETRY(fcntl(file.get(), command, &range)) == 0;
  CheckFileCall(done || errno == EAGAIN || errno == EACCES, "lock", folder);
  return done && (command != F_OFD_GETLK || range.l_type == F_UNLCK);
}

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

void CheckFormat(const fs::path& folder) {
  const fs::path file = folder / kFormatFile;
  if (!Exists(file)) return;
  const std::string text = ReadSettingsFile(file);
  int format = 0;
  if (text.starts_with(kFormatLead)) {
    std::from_chars(text.data() + kFormatLead.size(), text.data() + text.size(), format);
  }
  if (format > Folder::kFormat) {
    throw FolderRefused(Cat("the data folder ", QuotePath(folder), " has format ", format,
                            ", which is newer than this gemmd's ", Folder::kFormat,
                            "; upgrade gemmd, or give it another --data-dir"),
                        false);
  }
  if (format < 1) Fail(ErrorCode::kSystem, QuotePath(file), " is damaged, or is not gemmd's");
}

// The ids of the files that gemmd has made there.
std::vector<std::string> IdsIn(const fs::path& folder) {
  std::vector<std::string> ids;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); next != fs::directory_iterator();
       next.increment(error)) {
    const fs::path& file = next->path();
    if (file.extension() == kExtension && Ids::Is(Ids::kFile, file.stem().native())) {
      ids.push_back(file.stem());
    }
  }
  return ids;
}

// With a new index, all of those files would look like leftovers.
void RefuseLostIndex(const fs::path& folder) {
  if (IdsIn(folder / kMatrixFolder).empty()) return;
  Fail(ErrorCode::kSystem, QuotePath(folder / kIndexFile),
       " is missing or empty, though there are matrices beside it; restore it from a backup, or "
       "move the folder away");
}

// FORMAT comes first, so that no later version meets files without it.
void SetUp(const fs::path& folder) {
  if (!Exists(folder / kFormatFile)) {
    const fs::path draft = folder / Cat(kFormatFile, ".new");
    const std::string text = Cat(kFormatLead, Folder::kFormat, "\n");
    WithFileOpen(draft, O_WRONLY | O_CREAT | O_TRUNC, [&](const Descriptor& file) {
      WriteAt(file, draft, 0, std::as_bytes(std::span(text)));
    });
    Publish(draft, folder / kFormatFile);
  }
  for (const char* name : {kIncomingFolder, kMatrixFolder}) MakeFolder(folder / name);
  const fs::path index = folder / kIndexFile;
  if (!Exists(index)) {
    RefuseLostIndex(folder);
    OpenFile(index, O_WRONLY | O_CREAT);  // SQLite would let others read it.
  }
  Database database(index);
  if (HasTables(database)) return;
  RefuseLostIndex(folder);
  CreateTables(database);
  Sync(folder);
}

}  // namespace

Folder::Folder(fs::path path, const std::string& boot_id, bool is_private)
    : path_(std::move(path)), boot_id_(boot_id) {
  CheckFormat(path_);
  MakeFolder(path_);
  lock_ = OpenFile(path_ / "lock", O_RDWR | O_CREAT);
  LockBytes(lock_, path_, F_OFD_SETLKW, F_WRLCK, kOpeningByte);
  CheckFormat(path_);  // A newer daemon may have been quicker.
  const auto refuse = [&](std::string_view where) {
    throw FolderRefused(Cat("the data folder ", QuotePath(path_), " is in use by another gemmd",
                            where, "; give each its own --data-dir"),
                        true);
  };
  // SQLite's connections share memory. A count of 0 reaches to the end.
  const int64_t host = kHostBytes + HostNumber();
  if (!LockBytes(lock_, path_, F_OFD_GETLK, F_WRLCK, kHostBytes - 1, host - kHostBytes + 1) ||
      !LockBytes(lock_, path_, F_OFD_GETLK, F_WRLCK, host + 1, 0)) {
    refuse(" on another host");
  }
  // A client of both would store a name through one, and delete it through the other as outdated.
  if (!is_private && !LockBytes(lock_, path_, F_OFD_SETLK, F_WRLCK, kLastingDaemonByte)) refuse("");
  LockBytes(lock_, path_, F_OFD_SETLK, F_RDLCK, host);
  LockBytes(lock_, path_, F_OFD_SETLK, F_RDLCK, kDaemonBytes + HexNumber(boot_id));
  WithReserve([this] { SetUp(path_); });
  LockBytes(lock_, path_, F_OFD_SETLK, F_UNLCK, kOpeningByte);
}

void Folder::Check(const fs::path& path) {
  CheckFormat(path);
  fs::path nearest = path;
  while (!Exists(nearest)) nearest = nearest.parent_path();
  CheckFileCall(access((nearest / ".").c_str(), W_OK | X_OK) == 0, "write in", nearest);
  if (Exists(path / kIndexFile)) {
    if (Database index(path / kIndexFile); HasTables(index)) {
      index.CheckIntegrity();
      return;
    }
  }
  RefuseLostIndex(path);
}

fs::path Folder::index() const { return path_ / kIndexFile; }

fs::path Folder::Incoming(std::string_view id) const {
  return path_ / kIncomingFolder / Cat(id, kExtension);
}

fs::path Folder::Matrix(std::string_view id) const {
  // It may come from a damaged index.
  if (!Ids::Is(Ids::kFile, id)) Fail(ErrorCode::kSystem, QuotePath(index()), " is damaged");
  return path_ / kMatrixFolder / Cat(id, kExtension);
}

bool Folder::IsOpenIn(std::string_view id) const {
  return id.starts_with(boot_id_) ||
         !LockBytes(lock_, path_, F_OFD_GETLK, F_WRLCK, kDaemonBytes + HexNumber(id));
}

std::vector<std::string> Folder::Sweep() const {
  for (const std::string& id : IdsIn(path_ / kIncomingFolder)) {
    if (!IsOpenIn(id)) unlink(Incoming(id).c_str());
  }
  std::vector<std::string> ids = IdsIn(path_ / kMatrixFolder);
  std::erase_if(ids, [this](const std::string& id) { return IsOpenIn(id); });
  return ids;
}

void Folder::KeepReserve() const {
  const fs::path path = path_ / kReserveFile;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file && posix_fallocate(file.get(), 0, 512 * kKiB) != 0) unlink(path.c_str());
}

// SQLite does not tell a full quota from other failures.
void Folder::WithReserve(const std::function<void()>& body) const {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kSystem || unlink((path_ / kReserveFile).c_str()) != 0) throw;
    body();
  }
}

int64_t Folder::FreeBytes() const {
  struct statvfs status{};
  CheckFileCall(statvfs(path_.c_str(), &status) == 0, "measure", path_);
  return static_cast<int64_t>(status.f_bavail * status.f_frsize);
}

}  // namespace gemm
