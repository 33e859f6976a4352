#include "client/formats/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

#include "common/base/text.h"

namespace gemm {
namespace {

// libarchive converts names to and from the thread's locale, and ours are UTF-8.
class Utf8Locale {
 public:
  Utf8Locale() = default;
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { uselocale(previous_); }

 private:
  static locale_t Get() {
    static const locale_t kLocale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return kLocale;
  }

  locale_t previous_ = uselocale(Get());
};

std::string LastError(archive* source) {
  const char* message = archive_error_string(source);
  return Escape(message != nullptr ? Trim(message) : "it ends too early");
}

// Freeing would otherwise write the rest of an archive that has been given up.
int Abandon(archive* writer) {
  archive_write_fail(writer);
  return archive_write_free(writer);
}

}  // namespace

ArchiveReader::ArchiveReader(std::string_view bytes, ArchiveFeature format, ArchiveFeature filter)
    : archive_(archive_read_new(), archive_read_free) {
  if (!archive_) throw std::bad_alloc();
  Check(format(archive_.get()));
  Check(filter(archive_.get()));
  Check(archive_read_open_memory(archive_.get(), bytes.data(), bytes.size()));
}

void ArchiveReader::Check(int status) const {
  // A wrong checksum is only a warning to libarchive.
  if (status != ARCHIVE_OK) Refuse("it is damaged or cut short: ", LastError(archive_.get()));
}

std::optional<ArchiveReader::Member> ArchiveReader::Next() {
  const Utf8Locale locale;
  archive_entry* entry = nullptr;
  do {
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    Check(status);
  } while (archive_entry_filetype(entry) == AE_IFDIR);
  const char* name = archive_entry_pathname(entry);
  return Member{name != nullptr ? name : "", archive_entry_size(entry)};
}

std::string_view ArchiveReader::Read() {
  const void* block = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  while (size == 0) {
    const int status = archive_read_data_block(archive_.get(), &block, &size, &offset);
    if (status == ARCHIVE_EOF) return {};
    Check(status);
  }
  return {static_cast<const char*>(block), size};
}

ArchiveWriter::ArchiveWriter(Sink& sink, ArchiveFeature format, ArchiveFeature filter,
                             const std::string& name, std::optional<int64_t> size)
    : sink_(sink), archive_(archive_write_new(), Abandon) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  if (!archive_ || !entry) throw std::bad_alloc();
  const Utf8Locale locale;
  const auto write = [](archive*, void* data, const void* bytes, size_t count) -> la_ssize_t {
    auto& self = *static_cast<ArchiveWriter*>(data);
    try {
      self.sink_.Write({static_cast<const char*>(bytes), count});
      return static_cast<la_ssize_t>(count);
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  };
  Check(format(archive_.get()));
  Check(filter(archive_.get()));
  Check(archive_write_set_bytes_per_block(archive_.get(), 0));  // No padding.
  Check(archive_write_open(archive_.get(), this, nullptr, write, nullptr));
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  if (size) archive_entry_set_size(entry.get(), *size);
  Check(archive_write_header(archive_.get(), entry.get()));
}

void ArchiveWriter::Check(int64_t status) const {
  if (failure_) std::rethrow_exception(failure_);
  if (status < 0) Fail(ErrorCode::kSystem, "cannot pack the result: ", LastError(archive_.get()));
}

void ArchiveWriter::Write(std::string_view bytes) {
  constexpr size_t kMost = 1 << 24;  // Some of the library's counts have 32 bits.
  for (size_t at = 0; at < bytes.size(); at += kMost) {
    const std::string_view part = bytes.substr(at, kMost);
    Check(archive_write_data(archive_.get(), part.data(), part.size()));
  }
}

void ArchiveWriter::Finish() { Check(archive_write_close(archive_.get())); }

}  // namespace gemm
