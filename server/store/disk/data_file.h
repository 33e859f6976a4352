#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/matrix/packing.h"
#include "common/os/task_queue.h"
#include "gemm/view.h"
#include "server/store/budget.h"
#include "server/store/disk/folder.h"
#include "server/store/disk/guarded_mapping.h"
#include "server/store/settlement.h"

namespace gemm {

/// A matrix in a data folder: a .npy file that is written once, and is mapped while this lasts.
/// Thread-safe. Failures are kSystem, and name the file.
class DataFile : public std::enable_shared_from_this<DataFile> {
 public:
  /// What the files of one folder share. It must outlive them.
  struct Home {
    Home(std::filesystem::path path, const std::string& boot_id, bool is_private)
        : folder(std::move(path), boot_id, is_private) {}

    /// Logs a failure of the disk, and counts it.
    void Report(const Error& error);

    /// Reports what `body` throws, and throws it on.
    void Watch(const std::function<void()>& body);

    Folder folder;
    std::atomic<int64_t> failures = 0;
    std::atomic<bool> closing = false;
    TaskQueue threads{4};  ///< For all that reads or syncs a whole file.
  };

  /// What the file takes of a disk.
  static int64_t DiskBytes(const ViewSpec& view);

  /// It touches no file yet. `place` is its place among the mappings.
  DataFile(Home& home, std::string id, std::string owner, const ViewSpec& view,
           Budget::Share place);
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;

  /// Removes a file that it has created, unless told to Keep it.
  ~DataFile();

  const std::string& id() const { return id_; }
  const std::string& owner() const { return owner_; }
  uint32_t checksum() const { return checksum_; }
  int64_t size() const;
  int64_t disk_bytes() const { return DiskBytes(view_); }

  /// The elements. Null before Create or Open.
  std::byte* data() const { return data_; }

  /// Makes a new file, with room for all of it, unless it has. Fill it by Write or through `data`.
  void Create();

  /// Each byte once, in any order.
  void Write(int64_t offset, Pieces data);

  /// Ends the writing. From its return on, the file outlasts a power cut.
  void Seal();

  /// In place of those three, for a file that has been sealed. It reads nothing.
  void Open(uint32_t checksum);

  /// The index may refer to it from now on.
  void Keep() { kept_ = true; }

  /// Keeps `room` in place of what it had, to pay for a file that the index does not count.
  void SetRoom(Budget::Share room);

  /// Null if its bytes may be read. Otherwise it has not been compared with its checksum since it
  /// was opened or last modified, and the receipt tells how that went.
  Receipt Verify();

  /// What has been found wrong with it. Ask again after using `data`.
  std::optional<Error> damage() const;

 private:
  // Changes whenever the file is written.
  struct Stamp {
    int64_t bytes = 0;
    int64_t seconds = 0;
    int64_t nanoseconds = 0;
    bool operator==(const Stamp&) const = default;
  };

  std::optional<Stamp> ReadStamp() const;
  void Map(const Descriptor& file, bool writable);
  uint32_t SumFrom(int64_t offset) const;
  std::optional<Error> Compare();
  Error Damaged(std::string_view how) const;

  Home& home_;
  const std::string id_;
  const std::string owner_;
  const ViewSpec view_;
  const int64_t file_bytes_;
  const std::filesystem::path path_;
  const Budget::Share place_;

  std::unique_ptr<GuardedMapping> mapping_;  // Set before data_.
  std::atomic<std::byte*> data_ = nullptr;
  std::atomic<uint32_t> checksum_ = 0;
  std::atomic<int64_t> summed_bytes_ = 0;
  std::atomic<bool> created_ = false;
  std::atomic<bool> kept_ = false;
  std::atomic<bool> mismatched_ = false;

  std::mutex mutex_;  // Guards all that follows.
  Budget::Share room_;
  bool sealed_ = false;
  std::optional<Stamp> verified_;  // As it was when `verdict_` began.
  Receipt verdict_;
};

using FilePtr = std::shared_ptr<DataFile>;

}  // namespace gemm
