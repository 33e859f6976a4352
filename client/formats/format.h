// Which format a file has, and reading it as that.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/collection.h"
#include "client/formats/file_name.h"
#include "client/formats/input_file.h"
#include "client/formats/loaded.h"
#include "client/formats/read_options.h"

namespace gemm {

/// What the first bytes say, if it is a format that marks itself.
std::optional<Format> FormatInside(std::string_view bytes);

/// Nothing unless it is a table.
std::optional<Separator> SeparatorOf(Format format);

/// For a format that has names. `path` is empty for a pipe.
std::unique_ptr<Collection> OpenCollection(Format format, const FileContents& file,
                                           const std::string& path, const ReadLimits& limits);

/// A file of any format, unpacked if it is compressed. Its contents decide the format, and its name
/// only where they do not tell. It borrows them, and so may what it reads. Every method throws
/// kInvalidArgument.
class MatrixSource {
 public:
  MatrixSource(FileName name, FileContents file, const ReadOptions& options);

  bool has_names() const { return collection_ != nullptr; }

  /// The matrix that the name picks, or the only one.
  Loaded Read() const;

  /// The one that the name picks, or else everything.
  std::vector<Entry> List() const;

  /// A readable one of those, in a file that has names. No later change to the file reaches it, and
  /// an earlier one throws as in WithFile.
  Loaded Load(const Entry& entry) const;

 private:
  // `path` is where a conversion could read these bytes, or empty.
  Format Identify(const std::string& path) const;
  Loaded ReadUnnamed() const;

  FileName name_;
  FileContents file_;
  ReadOptions options_;
  Format format_;
  std::unique_ptr<Collection> collection_;
};

inline Loaded ReadMatrix(const FileName& name, const FileContents& file,
                         const ReadOptions& options) {
  return MatrixSource(name, file, options).Read();
}

/// What `read` makes of one version of the file, in memory that no later change to the file
/// reaches. Throws as WithFile does.
Loaded LoadFile(const std::string& path, const std::function<Loaded(const FileContents&)>& read);

}  // namespace gemm
