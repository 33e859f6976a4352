#include "server/store/disk/data_file.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"
#include "common/os/parallel.h"
#include "server/log_limit.h"
#include "server/store/disk/files.h"

namespace gemm {
namespace {

// A page, so that pieces are written as whole pages.
constexpr int64_t kHeaderBytes = 4 * kKiB;

std::string_view NumpyType(ElementType type) {
  switch (type) {
    case ElementType::kF64: return "<f8";
    case ElementType::kF32: return "<f4";
    case ElementType::kF16: return "<f2";
    case ElementType::kC128: return "<c16";
    case ElementType::kC64: return "<c8";
    case ElementType::kI8: return "|i1";
    case ElementType::kI32: return "<i4";
    case ElementType::kI64: return "<i8";
    default: return SizeOf(type) == 2 ? "|V2" : "|V1";
  }
}

std::string HeaderOf(const ViewSpec& view) {
  const bool by_columns = view.layout == Layout::kColMajor;
  std::string shape = Cat(view.rows, ", ", view.cols);
  if (view.batch != 1)
    shape = by_columns ? Cat(shape, ", ", view.batch) : Cat(view.batch, ", ", shape);
  using namespace std::string_view_literals;
  std::string header =
      Cat("\x93NUMPY\x01\x00\xf6\x0f"sv, "{'descr': '", NumpyType(view.type),
          "', 'fortran_order': ", by_columns ? "True" : "False", ", 'shape': (", shape, ")}");
  header.resize(kHeaderBytes - 1, ' ');
  return header + '\n';
}

// A CRC is linear: that of a file is the exclusive or of these terms, however the file is cut up.
uint32_t CrcTerm(Pieces part, int64_t bytes_after) {
  uLong crc = 0;
  for (const auto piece : part) {
    if (!piece.empty())
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  }
  return static_cast<uint32_t>(crc32_combine(crc, 0, bytes_after));
}

}  // namespace

void DataFile::Home::Report(const Error& error) {
  static LogLimit limit("failures of the disk");
  ++failures;
  if (limit.Allows(spdlog::level::err)) spdlog::error("{}", error.what());
}

void DataFile::Home::Watch(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kSystem) Report(error);
    throw;
  }
}

int64_t DataFile::DiskBytes(const ViewSpec& view) {
  return (CeilDiv(PackedBytes("the matrix", view), kHeaderBytes) + 1) * kHeaderBytes;
}

DataFile::DataFile(Home& home, std::string id, std::string owner, const ViewSpec& view,
                   Budget::Share place)
    : home_(home),
      id_(std::move(id)),
      owner_(std::move(owner)),
      view_(view),
      file_bytes_(kHeaderBytes + PackedBytes("the matrix", view)),
      path_(home.folder.Matrix(id_)),
      place_(std::move(place)) {}

// The last mapping of a removed file frees its blocks, which is too slow for the scheduler's
// thread.
DataFile::~DataFile() {
  if (created_ && !kept_) {
    unlink(home_.folder.Incoming(id_).c_str());
    unlink(path_.c_str());
  }
  if (mapping_) home_.threads.Post([mapping = std::shared_ptr(std::move(mapping_))] {});
}

int64_t DataFile::size() const { return file_bytes_ - kHeaderBytes; }

void DataFile::Map(const Descriptor& file, bool writable) {
  mapping_ = std::make_unique<GuardedMapping>(file, path_, file_bytes_, writable);
  data_ = mapping_->bytes().data() + kHeaderBytes;
}

void DataFile::Create() {
  if (created_.exchange(true)) return;
  home_.Watch([this] {
    const std::filesystem::path path = home_.folder.Incoming(id_);
    home_.folder.KeepReserve();
    WithFileOpen(path, O_RDWR | O_CREAT | O_EXCL, [&](const Descriptor& file) {
      // Not posix_fallocate, which writes every block where the file system cannot reserve them.
      const bool sized = TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, file_bytes_)) == 0 ||
                         (errno == EOPNOTSUPP && ftruncate(file.get(), file_bytes_) == 0);
      CheckFileCall(sized, "write", path);
      Map(file, true);
    });
  });
  const std::string header = HeaderOf(view_);
  const std::span bytes = std::as_bytes(std::span(header));
  Write(-kHeaderBytes, {&bytes, 1});
}

// A descriptor for each unfinished file could use up those that connections need.
void DataFile::Write(int64_t offset, Pieces data) {
  const int64_t first = kHeaderBytes + offset;
  const int64_t bytes = SizeOf(data);
  home_.Watch([&] {
    const std::filesystem::path path = home_.folder.Incoming(id_);
    WithFileOpen(path, O_WRONLY, [&](const Descriptor& file) {
      int64_t at = first;
      for (const auto piece : data)
        WriteAt(file, path, std::exchange(at, at + std::ssize(piece)), piece);
      // The disk then works while later pieces arrive.
      if (bytes >= 64 * kKiB) sync_file_range(file.get(), first, bytes, SYNC_FILE_RANGE_WRITE);
    });
  });
  checksum_ ^= CrcTerm(data, file_bytes_ - first - bytes);
  summed_bytes_ += bytes;
}

void DataFile::Seal() {
  std::unique_lock lock(mutex_);
  const bool again = sealed_;  // An empty matrix is filled from the start, and then by a job.
  lock.unlock();
  if (again) {
    Sync(path_);
    return;
  }
  const bool by_job = summed_bytes_ < file_bytes_;  // That has filled the mapping.
  home_.Watch([&] {
    const std::filesystem::path path = home_.folder.Incoming(id_);
    if (by_job) {
      sync_file_range(OpenFile(path, O_WRONLY).get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      checksum_ ^= SumFrom(kHeaderBytes);
    }
    if (mapping_->broken()) {
      Fail(ErrorCode::kSystem, "cannot write ", QuotePath(path),
           ": the disk is full, or has failed");
    }
    Publish(path, path_);
  });
  // What Write has summed is the client's bytes, and the file has yet to be compared with those.
  const std::optional<Stamp> stamp = by_job ? ReadStamp() : std::nullopt;
  lock.lock();
  sealed_ = true;
  verified_ = stamp;
}

void DataFile::Open(uint32_t checksum) {
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) throw Damaged("is missing");
  CheckFileCall(static_cast<bool>(file), "open", path_);
  if (const off_t bytes = lseek(file.get(), 0, SEEK_END); bytes != file_bytes_) {
    throw Damaged(Cat("is damaged: it has ", bytes, " bytes, not ", file_bytes_));
  }
  Map(file, false);
  checksum_ = checksum;
  kept_ = true;
  const std::lock_guard lock(mutex_);
  sealed_ = true;
}

void DataFile::SetRoom(Budget::Share room) {
  const std::lock_guard lock(mutex_);
  room_ = std::move(room);
}

std::optional<DataFile::Stamp> DataFile::ReadStamp() const {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) return std::nullopt;
  return Stamp{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

// A file that has been removed can no longer change, and the mapping still has it.
Receipt DataFile::Verify() {
  const std::optional<Stamp> stamp = ReadStamp();
  const std::lock_guard lock(mutex_);
  if (!sealed_) return nullptr;
  if (const std::optional<Error> known = damage()) return FailedReceipt(*known);
  if (!verified_ || (stamp && stamp != verified_)) {
    verified_ = stamp.value_or(Stamp());
    verdict_ = std::make_shared<Settlement>();
    home_.threads.Post([self = shared_from_this(), verdict = verdict_]() mutable {
      const std::optional<Error> failure = std::exchange(self, nullptr)->Compare();
      verdict->Settle(failure);
    });
  }
  return verdict_ && verdict_->state() != Settlement::State::kReady ? verdict_ : nullptr;
}

uint32_t DataFile::SumFrom(int64_t offset) const {
  std::atomic<uint32_t> sum = 0;
  InParallel(file_bytes_ - offset, 8 * kMiB, [&](int64_t first, int64_t count) {
    if (home_.closing && kept_) return;  // Nobody waits for the verdict.
    const std::span<std::byte> part = mapping_->bytes().subspan(offset + first, count);
    madvise(part.data(), part.size(), MADV_WILLNEED);
    const std::span<const std::byte> bytes = part;
    sum ^= CrcTerm({&bytes, 1}, file_bytes_ - offset - first - count);
  });
  return sum;
}

// The header is compared too, since the index has no checksum of its own for the type and shape.
std::optional<Error> DataFile::Compare() {
  const std::string header = HeaderOf(view_);
  const bool same =
      SumFrom(0) == checksum_ &&
      std::ranges::equal(std::as_bytes(std::span(header)), mapping_->bytes().first(kHeaderBytes));
  if (home_.closing) return Error(ErrorCode::kUnavailable, "the daemon is stopping");
  if (!same) mismatched_ = true;
  std::optional<Error> failure = damage();
  if (failure) home_.Report(*failure);
  return failure;
}

std::optional<Error> DataFile::damage() const {
  if (data_ != nullptr && mapping_->broken()) {
    return Damaged("is damaged: it was cut short, or the disk is full or has failed");
  }
  if (mismatched_) return Damaged("is damaged: its checksum is wrong");
  return std::nullopt;
}

Error DataFile::Damaged(std::string_view how) const {
  return {ErrorCode::kSystem, Cat("the file ", QuotePath(path_), " ", how,
                                  "; store the matrix again, or restore the file from a backup")};
}

}  // namespace gemm
