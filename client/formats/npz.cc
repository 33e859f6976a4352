#include "client/formats/npz.h"

#include <archive.h>

#include <optional>
#include <set>

#include "client/formats/archive.h"
#include "client/formats/compression.h"
#include "client/formats/npy.h"
#include "common/base/text.h"

namespace gemm {
namespace {

constexpr std::string_view kMemberExtension = ".npy";
constexpr std::string_view kEmptyZip = "PK\5\6";

ArchiveReader OpenZip(std::string_view bytes) {
  if (bytes.starts_with(kEmptyZip)) Refuse("it is an empty archive, and holds no matrix");
  return {bytes, archive_read_support_format_zip_seekable, archive_read_support_filter_none};
}

std::string ArrayNameOf(std::string member) {
  if (member.ends_with(kMemberExtension)) member.resize(member.size() - kMemberExtension.size());
  return member;
}

class NpzFile final : public Collection {
 public:
  NpzFile(std::string_view bytes, const ReadLimits& limits) : bytes_(bytes), limits_(limits) {}

  std::vector<Entry> List() override {
    constexpr size_t kLongestHeader = 1 << 16;
    std::vector<Entry> entries;
    std::set<std::string> names;
    ArchiveReader reader = OpenZip(bytes_);
    while (const auto member = reader.Next()) {
      const std::string name = ArrayNameOf(member->name);
      if (!names.insert(name).second) Refuse("it has two arrays named ", Quote(name));
      const FileContents head = Gather([&] { return reader.Read().substr(0, kLongestHeader); },
                                       ReadLimits::None(), kLongestHeader);
      entries.push_back(DescribeEntry(name, [&](Entry& entry) { DescribeNpy(head.bytes, entry); }));
    }
    return entries;
  }

  Loaded Read(const Entry& entry, const ReadOptions& options) override {
    limits_.CheckUnpacked(Seek(entry.name).size);
    const FileContents array = Gather([&] { return reader_->Read(); }, limits_);
    return ApplySlice(ReadNpy(array), options.slice);
  }

 private:
  // Goes on from the last one, so that reading all in order takes one pass.
  ArchiveReader::Member Seek(const std::string& name) {
    for (const bool restarts : {!reader_, true}) {
      if (restarts) reader_ = OpenZip(bytes_);
      while (const auto member = reader_->Next()) {
        if (ArrayNameOf(member->name) == name) return *member;
      }
    }
    FailAsChanged();
  }

  std::string_view bytes_;
  ReadLimits limits_;
  std::optional<ArchiveReader> reader_;
};

int ChooseStoredZip(archive* writer) {
  const int status = archive_write_set_format_zip(writer);
  return status == ARCHIVE_OK ? archive_write_zip_set_compression_store(writer) : status;
}

}  // namespace

bool IsZip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with(kEmptyZip);
}

std::vector<std::string> ZipMembers(std::string_view bytes) {
  std::vector<std::string> names;
  ArchiveReader reader = OpenZip(bytes);
  while (const auto member = reader.Next()) names.push_back(member->name);
  return names;
}

std::unique_ptr<Collection> OpenNpz(std::string_view bytes, const ReadLimits& limits) {
  if (!IsZip(bytes)) Refuse("it does not begin as a .npz file does; save it with numpy.savez");
  return std::make_unique<NpzFile>(bytes, limits);
}

void WriteNpz(const Matrix& matrix, const Extents& shape, const std::string& name, Sink& sink) {
  const std::string header = NpyHeader(matrix.type(), shape);
  const std::span<const std::byte> elements = matrix.view().bytes();
  ArchiveWriter writer(sink, ChooseStoredZip, archive_write_add_filter_none,
                       Cat(name, kMemberExtension), std::ssize(header) + std::ssize(elements));
  writer.Write(header);
  writer.Write(elements);
  writer.Finish();
}

}  // namespace gemm
