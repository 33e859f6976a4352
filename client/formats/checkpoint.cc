#include "client/formats/checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <vector>

#include "client/formats/convert.h"
#include "client/formats/file_name.h"
#include "client/formats/scale_names.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// Adds the tensors of each index beside `path` that lists it.
void ReadIndexes(const std::filesystem::path& path, CheckpointNames& names) {
  const std::filesystem::path folder = path.parent_path();
  const std::string own =
      (FileName{path}.compression().empty() ? path.filename() : path.stem()).native();
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder / ".", error)) {
    if (!entry.path().native().ends_with(".safetensors.index.json")) continue;
    const auto json = nlohmann::json::parse(std::ifstream(entry.path()), nullptr, false);
    if (!json.contains("weight_map")) {
      Refuse("its scale may be in another file, but ", Quote(entry.path().native()),
             " cannot be read as an index");
    }
    const nlohmann::json& listed = json["weight_map"];
    if (std::ranges::none_of(listed, [&](const auto& file) { return file == own; })) continue;
    for (const auto& item : listed.items()) {
      if (!item.value().is_string()) continue;
      if (item.value() == own) names.indexed.insert(item.key());
      names.files.emplace(item.key(), folder / item.value().get<std::string>());
    }
  }
}

const CheckpointNames& NamesAround(const Shard& shard) {
  if (shard.names) return *shard.names;
  CheckpointNames names;
  if (!shard.path.empty()) ReadIndexes(shard.path, names);
  for (const auto& entry : shard.tensors) names.files[entry.first].clear();
  for (const auto& entry : names.files) names.sorted.push_back(entry.first);
  return shard.names.emplace(std::move(names));
}

// A tensor that may be quantised, amid the others of its checkpoint.
class QuantisedTensor {
 public:
  QuantisedTensor(const std::string& name, const Shard& shard)
      : name_(name),
        shard_(shard),
        tensor_(shard.tensors.at(name)),
        files_(NamesAround(shard).files),
        indexed_(NamesAround(shard).indexed.contains(name)),
        companions_(FindCompanions(name, NamesAround(shard).sorted)) {}

  // "'w_scale' and 'w_scale_2'", or empty.
  std::string ScaleNames() const {
    std::string text;
    for (const std::string& scale : companions_.scales) {
      text += Cat(text.empty() ? "" : " and ", Locate(scale));
    }
    return text;
  }

  // Refuses stored values that no scale would make the true ones.
  void CheckNeedsOnlyAScale() const {
    const bool scaled = !companions_.scales.empty();
    if (NamesPackedWeights(name_)) {
      Refuse("its name is that of packed weights, which cannot be unpacked here");
    }
    if (!companions_.zero_points.empty()) {
      Refuse("it is quantised with the zero point ", Locate(companions_.zero_points.front()),
             ", which cannot be applied");
    }
    if (scaled && !IsPlainByte()) {
      Refuse("it has the scale ", ScaleNames(), " but is ", tensor_.dtype,
             ", so its values are probably packed or have an offset");
    }
    // bitsandbytes used to save its weights in the tiles of the GPU that they were on.
    const std::string format = Cat(LayerOf(name_), "weight_format");
    if (scaled && files_.contains(format)) {
      const Loaded code = Read(format, [](const Tensor&) {});
      if (std::ranges::any_of(code.view.bytes(), [](std::byte x) { return x != std::byte{}; })) {
        Refuse(Locate(format), " says that it is packed in tiles, and not row by row");
      }
    }
  }

  std::optional<TensorScale> ReadScale() const {
    if (companions_.scales.empty()) {
      const bool one_of_several =
          shard_.path.filename().native().find("-of-0") != std::string::npos;
      if (one_of_several && !indexed_ && IsPlainByte()) {
        Refuse("its scale may be in another shard, but no *.safetensors.index.json beside the ",
               "file lists it");
      }
      return std::nullopt;
    }
    if (companions_.scales.size() > 1) {
      Refuse("it has more than one level of scales: ", ScaleNames());
    }
    const std::string& scale = companions_.scales.front();
    const std::optional<ScaleMeaning> meaning = MeaningOf(scale, name_);
    if (!meaning || (meaning == ScaleMeaning::kRowMaximum && tensor_.dtype != "I8")) {
      Refuse(Locate(scale), " seems to be its scale, but follows no known convention");
    }
    const Loaded read = Read(scale, [](const Tensor& tensor) {
      const std::string& dtype = tensor.dtype;
      if (dtype == "F32" || dtype == "BF16" || dtype == "F16" || dtype == "F64") return;
      Refuse("it is ", Escape(dtype), ", but a scale must be F32, BF16, F16 or F64");
    });
    Matrix values = ConvertMatrix(read.view, Promote(read.view.spec().type, ElementType::kF32));
    if (meaning == ScaleMeaning::kFactor) {
      return TensorScale(Locate(scale), values, read.extents, tensor_.shape);
    }
    const std::span<std::byte> bytes = values.view().bytes();
    for (int64_t i = 0; i < std::ssize(bytes) / SizeOf(values.type()); ++i) {
      const auto maximum = LoadElement<double>(values.type(), bytes.data(), i);
      StoreElement(values.type(), bytes.data(), i, maximum / 127);
    }
    Extents column = read.extents;
    column.push_back(1);
    return TensorScale(Locate(scale) + " / 127", values, column, tensor_.shape);
  }

 private:
  bool IsPlainByte() const {
    const FileType& type = TypeOfTensor(tensor_);
    return type.size == 1 && type.kind == FileType::Kind::kSame;
  }

  std::string Locate(const std::string& other) const {
    const std::filesystem::path& file = files_.at(other);
    return Quote(other) + (file.empty() ? "" : " in " + Quote(file.native()));
  }

  // A copy of another tensor, which `check` may refuse first.
  Loaded Read(const std::string& other, void (*check)(const Tensor&)) const {
    std::optional<Loaded> copy;
    const auto read = [&](const Tensors& tensors, std::string_view data) {
      const auto found = tensors.find(other);
      if (found == tensors.end()) Refuse("the index lists it, but that file does not have it");
      check(found->second);
      const Loaded lent = ReadTensor(found->second, {data, nullptr});
      copy = Loaded::Own(RowMajorCopy(lent.view), lent.extents);
    };
    About("it needs " + Locate(other), [&] {
      if (files_.at(other).empty()) {
        read(shard_.tensors, shard_.data);
        return;
      }
      WithFile(files_.at(other), [&](const FileContents& file) {
        std::string_view data = file.bytes;
        const Tensors tensors = TakeTensorList(data);
        read(tensors, data);
      });
    });
    return *copy;
  }

  const std::string& name_;
  const Shard& shard_;
  const Tensor& tensor_;
  const std::map<std::string, std::filesystem::path>& files_;
  bool indexed_;
  Companions companions_;
};

}  // namespace

void AttachScale(Loaded& loaded, const std::string& name, const Shard& shard,
                 const ScaleOptions& options) {
  // Narrow values are also packed into 16 or 32 bits.
  const FileType& type = TypeOfTensor(shard.tensors.at(name));
  const bool may_be_quantised = type.size == 1 || (IsInteger(type.read_as) && type.size < 8);
  if (!may_be_quantised) return;
  std::string or_flag;
  try {
    const QuantisedTensor tensor(name, shard);
    if (!options.unscaled) tensor.CheckNeedsOnlyAScale();
    if (!options.flag.empty()) {
      or_flag = Cat(", give ", options.flag, " one scale or one for each ", options.line,
                    " of the result");
    }
    if (!options.unscaled && !options.replaced) {
      loaded.scale = tensor.ReadScale();
    } else if (const std::string names = tensor.ScaleNames(); !names.empty()) {
      loaded.notes.push_back(options.replaced ? Cat(options.flag, " replaces its scale ", names)
                                              : Cat("--unscaled leaves out its scale ", names));
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    if (options.unscaled) return;  // The index was needed only for the note.
    Refuse(error.what(), "; dequantise it first", or_flag,
           ", or pass --unscaled to use the stored values as they are");
  }
}

}  // namespace gemm
