// Writing a file without harming the old one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "common/os/descriptor.h"

namespace gemm {

/// Throws kSystem, with `name` for the file.
void WriteAll(int fd, std::string_view bytes, std::string_view name);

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
/// also if a signal ends the process. It gets the old file's owner, group, permissions and extended
/// attributes. Only one may exist at a time.
class OutputFile final : public Sink {
 public:
  /// Throws kInvalidArgument if `path` could not be written, or would lose any of those or a
  /// hard link. Leaves nothing there yet.
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() override;

  /// Throws kSystem if its file system has fewer bytes free.
  void CheckRoom(int64_t bytes) const;

  using Sink::Write;
  void Write(std::string_view bytes) override;

  /// In place of Write, for a library that opens its files itself.
  const std::string& TemporaryPath();

  void Commit();

 private:
  void Open();
  void TakeOverAttributes();
  void Discard();

  std::filesystem::path path_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace gemm
