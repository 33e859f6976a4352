#include "client/formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "client/formats/binary_array.h"
#include "client/formats/safetensors_header.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using Json = nlohmann::json;

constexpr size_t kMostListed = 1000;

// Those with `part` in their name, or else all.
std::string Listing(const Tensors& tensors, std::string_view part) {
  const auto has_part = [&](const auto& entry) {
    return entry.first.find(part) != std::string::npos;
  };
  if (std::ranges::none_of(tensors, has_part)) part = "";
  std::string text;
  size_t count = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name.find(part) == std::string::npos || ++count > kMostListed) continue;
    text += Cat("\n  ", Escape(name), "  ", ShapeText(tensor.shape), " ", Escape(tensor.dtype));
  }
  return count > kMostListed ? Cat(text, "\n  and ", count - kMostListed, " more") : text;
}

}  // namespace

Loaded ReadSafetensors(const FileContents& file, const std::optional<std::string>& name,
                       const std::filesystem::path& path, const ScaleOptions& options) {
  std::string_view data = file.bytes;
  const Tensors tensors = TakeTensorList(data);
  if (tensors.empty()) Refuse("it holds no tensors");
  if (!name && tensors.size() > 1) {
    Refuse("it holds ", tensors.size(), " tensors; name one, as in F.safetensors:NAME",
           Listing(tensors, ""));
  }
  const auto found = name ? tensors.find(*name) : tensors.begin();
  if (found == tensors.end()) {
    Refuse("it has no tensor ", Quote(*name), "; it has", Listing(tensors, *name));
  }
  Loaded loaded = ReadTensor(found->second, {data, file.owner});
  AttachScale(loaded, found->first, {path, tensors, data}, options);
  return loaded;
}

std::string MetadataToKeep(std::string_view bytes, const std::optional<std::string>& name) {
  std::string metadata;
  for (const auto& [other, tensor] : TakeTensorList(bytes, &metadata)) {
    if (other != name) Refuse("its tensor ", Quote(other), " would be lost");
  }
  return metadata;
}

void CheckTensor(ElementType type, const std::string& name) {
  if (FileTypeOf(type).safetensors_name.empty()) {
    Refuse("the result is ", type,
           ", which .safetensors cannot hold; write .npy, or compute it with --out-dtype c64");
  }
  if (name.empty() || name == kMetadataKey) Refuse(Quote(name), " cannot be a tensor's name");
  try {
    Json(name).dump();
  } catch (const Json::type_error&) {
    Refuse("a tensor's name must be UTF-8");
  }
}

void WriteSafetensors(const Matrix& matrix, const Extents& shape, const std::string& name,
                      Sink& sink, std::string_view metadata) {
  CheckTensor(matrix.type(), name);
  Json header;
  if (!metadata.empty()) header[kMetadataKey] = Json::parse(metadata);
  header[name] = {{"dtype", FileTypeOf(matrix.type()).safetensors_name},
                  {"shape", shape},
                  {"data_offsets", {0, matrix.view().bytes().size()}}};
  std::string text = header.dump();
  const int64_t length = RoundUp(std::ssize(text), 8);  // So that the elements are aligned.
  text.resize(length, ' ');
  sink.Write(std::as_bytes(std::span(&length, 1)));
  sink.Write(text);
  sink.Write(matrix.view().bytes());
}

}  // namespace gemm
