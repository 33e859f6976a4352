// Reading a file whole, and writing one without harming the old one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "common/descriptor.h"

namespace gemm {

struct FileContents {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// Maps a regular file, and reads anything else. "-" is standard input. Throws kInvalidArgument.
FileContents ReadFile(const std::string& path);

/// Where a writer's bytes go.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void Write(std::string_view bytes) = 0;
  void Write(std::span<const std::byte> bytes) {
    Write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
};

class StandardOutput final : public Sink {
 public:
  void Write(std::string_view bytes) override;
};

/// Writes to a temporary file, which takes the place of `path` on Commit and is otherwise removed,
/// also if a signal ends the process. Only one may exist at a time.
class OutputFile final : public Sink {
 public:
  /// Throws kInvalidArgument if `path` could not be written. Leaves nothing there yet.
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() override;

  /// Throws kSystem if its file system has fewer bytes free.
  void CheckRoom(int64_t bytes) const;

  using Sink::Write;
  void Write(std::string_view bytes) override;
  void Commit();

 private:
  void Open();
  void Discard();

  std::filesystem::path path_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace gemm
