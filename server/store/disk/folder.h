// The layout of a data folder, its version, and the locks by which daemons share it.
// docs/data-format.md describes all three.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/descriptor.h"
#include "gemm/error.h"

namespace gemm {

/// The folder is sound, but is not for this daemon: its format is newer, or another daemon has it.
class FolderRefused : public Error {
 public:
  FolderRefused(const std::string& message, bool is_in_use)
      : Error(ErrorCode::kSystem, message), in_use(is_in_use) {}

  bool in_use;
};

/// Thread-safe. Its calls block, and throw kSystem.
class Folder {
 public:
  static constexpr int kFormat = 1;

  /// Makes it if it is new, and holds it for the run `boot_id` until this is destroyed. Any number
  /// of private daemons may share it with one other, all on one host.
  Folder(std::filesystem::path path, const std::string& boot_id, bool is_private);

  /// Throws as opening it would, except for its being in use, and changes nothing.
  static void Check(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path index() const;
  std::filesystem::path Incoming(std::string_view id) const;  ///< While it is being written.
  std::filesystem::path Matrix(std::string_view id) const;

  /// Whether the daemon that made this id has the folder open. One that has not never will again.
  bool IsOpenIn(std::string_view id) const;

  /// Removes the unfinished files of daemons that have gone, and returns the ids of their others.
  std::vector<std::string> Sweep() const;

  /// Holds some room back, if there is any, since even opening and deleting take room in the index.
  void KeepReserve() const;

  /// If `body` fails, gives up that room and calls it again.
  void WithReserve(const std::function<void()>& body) const;

  /// What the file system has free.
  int64_t FreeBytes() const;

 private:
  const std::filesystem::path path_;
  const std::string boot_id_;
  Descriptor lock_;
};

}  // namespace gemm
