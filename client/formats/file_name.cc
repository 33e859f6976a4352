#include "client/formats/file_name.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "client/formats/compression.h"
#include "client/formats/number.h"

namespace gemm {
namespace {

constexpr auto kExtensions = std::to_array<std::pair<std::string_view, Format>>({
    {".npy", Format::kNpy},
    {".npz", Format::kNpz},
    {".mat", Format::kMat},
    {".h5", Format::kHdf5},
    {".hdf5", Format::kHdf5},
    {".mtx", Format::kMatrixMarket},
    {".safetensors", Format::kSafetensors},
    {".bin", Format::kRaw},
    {".csv", Format::kCsv},
    {".tsv", Format::kTsv},
    {".txt", Format::kTxt},
});

std::string ExtensionOf(const std::filesystem::path& path) {
  return LowerCase(path.extension().native());
}

bool IsFileOrPipe(const std::string& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  return exists(status) && !is_directory(status);
}

}  // namespace

FileName FileName::Parse(std::string_view text) {
  FileName whole{std::string(text)};
  if (IsFileOrPipe(whole.path)) return whole;
  for (size_t at = text.find(':'); at != std::string_view::npos; at = text.find(':', at + 1)) {
    FileName name{std::string(text.substr(0, at)), std::string(text.substr(at + 1))};
    const std::optional<Format> format = name.format();
    const bool takes_detail = format && (HasNames(*format) || *format == Format::kRaw);
    // Any other file may hold names too, but "run:1.csv" is a file's name beside "run".
    if (takes_detail || (!whole.format() && IsFileOrPipe(name.path))) return name;
  }
  return whole;
}

std::optional<Format> FileName::format() const {
  const std::string extension = ExtensionOf(path.substr(0, path.size() - compression().size()));
  const auto* known = std::ranges::find(kExtensions, extension, [](auto one) { return one.first; });
  return known == kExtensions.end() ? std::nullopt : std::optional(known->second);
}

std::string FileName::compression() const {
  const std::string extension = ExtensionOf(path);
  return IsCompressedExtension(extension) ? extension : "";
}

// Octave saves text under any name.
bool FileName::MayBeTable() const {
  const Format kind = format().value_or(Format::kCsv);
  return !detail && (IsTable(kind) || kind == Format::kMat);
}

}  // namespace gemm
