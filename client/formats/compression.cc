#include "client/formats/compression.h"

#include <archive.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "client/formats/archive.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using namespace std::string_view_literals;

struct Compression {
  std::string_view extension;
  std::string_view magic;
  size_t magic_at;
  ArchiveFeature reader;
  ArchiveFeature writer;
};

// libarchive does not check gzip's checksum, so zlib reads that.
const auto kCompressions = std::to_array<Compression>({
    {".gz", "\x1f\x8b\x08", 0, nullptr, archive_write_add_filter_gzip},
    {".zst", "\x28\xb5\x2f\xfd", 0, archive_read_support_filter_zstd,
     archive_write_add_filter_zstd},
    {".zst", "\x50\x2a\x4d\x18", 0, archive_read_support_filter_zstd, nullptr},  // From pzstd.
    {".xz", "\xfd\x37zXZ\0"sv, 0, archive_read_support_filter_xz, archive_write_add_filter_xz},
    {".bz2", "1AY&SY", 4, archive_read_support_filter_bzip2, archive_write_add_filter_bzip2},
});

const Compression* CompressionOf(std::string_view bytes) {
  return std::ranges::find_if(kCompressions, [&](const Compression& one) {
    return bytes.substr(std::min(one.magic_at, bytes.size())).starts_with(one.magic);
  });
}

class Inflater {
 public:
  explicit Inflater(std::string_view bytes) : rest_(bytes) {
    constexpr int kEitherHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::string_view Next() {
    stream_.next_out = reinterpret_cast<Bytef*>(block_.data());
    stream_.avail_out = kBlock;
    while (stream_.avail_out == kBlock && !ended_) {
      const size_t offered = std::min<size_t>(rest_.size(), 1 << 30);
      stream_.next_in = reinterpret_cast<const Bytef*>(rest_.data());
      stream_.avail_in = static_cast<uInt>(offered);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      rest_.remove_prefix(offered - stream_.avail_in);
      if (status == Z_STREAM_END) {  // Another stream may follow, or padding.
        ended_ = rest_.find_first_not_of('\0') == std::string_view::npos;
        inflateReset(&stream_);
      } else if (status != Z_OK) {
        Refuse("it is damaged or cut short: ",
               stream_.msg != nullptr ? stream_.msg : "it ends too early");
      }
    }
    return {block_.data(), kBlock - stream_.avail_out};
  }

 private:
  static constexpr uInt kBlock = 1 << 16;

  std::string_view rest_;
  z_stream stream_{};
  bool ended_ = false;
  std::array<char, kBlock> block_{};
};

}  // namespace

bool IsCompressed(std::string_view bytes) { return CompressionOf(bytes) != kCompressions.end(); }

Blocks Inflate(std::string_view bytes) {
  return [inflater = std::make_shared<Inflater>(bytes)] { return inflater->Next(); };
}

Blocks Decompress(std::string_view bytes) {
  const ArchiveFeature filter = CompressionOf(bytes)->reader;
  if (filter == nullptr) return Inflate(bytes);
  const auto reader =
      std::make_shared<ArchiveReader>(bytes, archive_read_support_format_raw, filter);
  reader->Next();
  return [reader] { return reader->Read(); };
}

FileContents Gather(const Blocks& next, const ReadLimits& limits, size_t enough) {
  GrowingContents contents;
  while (contents.size() < enough) {
    const std::string_view block = next();
    if (block.empty()) break;
    limits.CheckUnpacked(static_cast<int64_t>(contents.size() + block.size()));
    contents.Append(block);
  }
  return std::move(contents).Finish();
}

bool IsCompressedExtension(std::string_view extension) {
  return std::ranges::count(kCompressions, extension, &Compression::extension) > 0;
}

void Compress(std::string_view extension, Sink& sink, const std::function<void(Sink&)>& write) {
  const auto* compression = std::ranges::find(kCompressions, extension, &Compression::extension);
  ArchiveWriter writer(sink, archive_write_set_format_raw, compression->writer, "");
  write(writer);
  writer.Finish();
}

}  // namespace gemm
