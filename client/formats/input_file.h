// Reading one version of a file, while other programs may write to it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace gemm {

struct FileContents {
  std::string_view bytes;
  std::shared_ptr<void> owner;  ///< Null if the bytes are only lent.
  /// Throws as WithFile would at its end, if they are a file's.
  std::function<void()> check_unchanged = [] {};
};

/// Bytes of a length that is not known beforehand. Growing copies none of them.
class GrowingContents {
 public:
  size_t size() const { return size_; }
  void Append(std::string_view bytes);
  FileContents Finish() &&;

 private:
  std::unique_ptr<char, void (*)(void*)> memory_{nullptr, std::free};
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// What tells one state of a regular file from another.
struct FileVersion {
  std::pair<dev_t, ino_t> identity;
  int64_t size = 0;
  std::pair<int64_t, int64_t> modified;

  bool operator==(const FileVersion&) const = default;
};

/// Lends `use` the bytes of a file, which is mapped; or gives it those of a pipe or of "-",
/// standard input. Returns the version that they had, if it is a regular file. Throws
/// kInvalidArgument if it cannot be read, and kSystem if it changed meanwhile, whatever `use` made
/// of it. So `use` must stay in bounds on bytes that change. Not thread-safe.
std::optional<FileVersion> WithFile(const std::string& path,
                                    const std::function<void(const FileContents&)>& use);

/// Throws kSystem.
[[noreturn]] void FailAsChanged();

}  // namespace gemm
