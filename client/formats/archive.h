// libarchive, reading from memory and writing to a Sink.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/formats/output_file.h"

struct archive;

namespace gemm {

/// One of libarchive's functions that choose a format or a filter.
using ArchiveFeature = int (*)(archive*);

/// Its methods throw kInvalidArgument for damaged bytes.
class ArchiveReader {
 public:
  struct Member {
    std::string name;
    int64_t size = 0;
  };

  ArchiveReader(std::string_view bytes, ArchiveFeature format, ArchiveFeature filter);

  /// Moves on to the next file, past any folders.
  std::optional<Member> Next();

  /// The next bytes of that file, which last until the next call. Empty at its end, once its
  /// checksum has been found right.
  std::string_view Read();

 private:
  void Check(int status) const;

  std::unique_ptr<archive, ArchiveFeature> archive_;
};

/// Writes an archive of one file. Its methods throw what the sink throws, or kSystem.
class ArchiveWriter final : public Sink {
 public:
  /// `size` may be left out for a format that does not record it.
  ArchiveWriter(Sink& sink, ArchiveFeature format, ArchiveFeature filter, const std::string& name,
                std::optional<int64_t> size = std::nullopt);
  ArchiveWriter(const ArchiveWriter&) = delete;
  ArchiveWriter& operator=(const ArchiveWriter&) = delete;

  using Sink::Write;
  void Write(std::string_view bytes) override;
  void Finish();

 private:
  void Check(int64_t status) const;

  Sink& sink_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, ArchiveFeature> archive_;
};

}  // namespace gemm
