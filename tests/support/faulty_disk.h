// A double for the disk, in place of the C library's pwrite, fallocate, fsync and rename. SQLite
// calls those too.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/os/descriptor.h"

namespace gemm::test {

/// Files by their paths within a folder. A path that ends in "/" is a folder.
using DiskImage = std::map<std::string, std::string>;

void WriteImage(const DiskImage& image, const std::filesystem::path& folder);

/// Watches a folder, which is empty and safe at first. There may be one at a time. While it lasts,
/// no sync in this process waits for the real disk.
class FaultyDisk {
 public:
  enum class Fate { kDone, kFailed, kDropped };  ///< A dropped call does nothing, and succeeds.

  /// `judge` is told of each call within the folder before it is made, one at a time.
  FaultyDisk(std::filesystem::path folder,
             std::function<Fate(const FaultyDisk&, const std::string& call)> judge);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

  /// What a power cut would leave. Of that which has not been synced, it loses all changes to the
  /// folders' entries or none, and likewise of the files' contents.
  DiskImage AfterCut(bool loses_entries, bool loses_contents) const;

  /// For the functions that it replaces. It gives `dropped` in place of calling `call`.
  static ssize_t Intercept(const char* name, const std::filesystem::path& path, ssize_t dropped,
                           const std::function<ssize_t()>& call);
  static int Sync(const std::filesystem::path& path, const std::function<ssize_t()>& call);

 private:
  using Entries = std::map<std::string, ino_t>;

  // It is held open, so that no other file gets its number.
  struct Node {
    Descriptor file;
    bool is_folder = false;
    std::string synced_contents{};
    Entries synced_entries{};

    std::filesystem::path path() const;
  };

  std::optional<ino_t> Note(const std::filesystem::path& path) const;
  Entries EntriesOf(const Node& folder) const;

  const std::filesystem::path folder_;
  const std::function<Fate(const FaultyDisk&, const std::string&)> judge_;
  mutable std::map<ino_t, Node> nodes_;
};

}  // namespace gemm::test
