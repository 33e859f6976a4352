#include "client/formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/safetensors_header.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using Json = nlohmann::json;

class SafetensorsFile final : public Collection {
 public:
  SafetensorsFile(FileContents file, std::filesystem::path path)
      : data_(std::move(file)), shard_{std::move(path), TakeTensorList(data_.bytes), data_.bytes} {}

  std::vector<Entry> List() override {
    std::vector<Entry> entries;
    entries.reserve(shard_.tensors.size());
    for (const auto& named : shard_.tensors) {
      entries.push_back(DescribeEntry(named.first, [&](Entry& entry) {
        entry.extents = named.second.shape;
        entry.type = SpecOf(TypeOfTensor(named.second).read_as, entry.extents).type;
      }));
    }
    return entries;
  }

  Loaded Read(const Entry& entry, const ReadOptions& options) override {
    Loaded loaded = ReadTensor(shard_.tensors.at(entry.name), data_);
    AttachScale(loaded, entry.name, shard_, options.scale);
    return ApplySlice(std::move(loaded), options.slice);
  }

 private:
  FileContents data_;
  Shard shard_;
};

}  // namespace

std::unique_ptr<Collection> OpenSafetensors(const FileContents& file,
                                            const std::filesystem::path& path) {
  return std::make_unique<SafetensorsFile>(file, path);
}

std::string MetadataOf(std::string_view bytes) {
  std::string metadata;
  TakeTensorList(bytes, &metadata);
  return metadata;
}

void CheckTensor(ElementType type, const std::string& name) {
  if (FileTypeOf(type).safetensors_name.empty()) {
    Refuse("the result is ", type,
           ", which .safetensors cannot hold; write .npy, or compute it with --out-dtype c64");
  }
  if (name == kMetadataKey) Refuse(Quote(name), " cannot be a tensor's name");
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
