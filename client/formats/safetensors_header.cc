#include "client/formats/safetensors_header.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "common/base/text.h"

namespace gemm {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // As in the format's own library.

Extents Counts(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<int64_t>(item.get<uint64_t>());
  };
  const Json list = entry.value(key, Json());
  if (!list.is_array() || !std::ranges::all_of(list, is_count)) {
    Refuse("it has no list of whole numbers as its ", key);
  }
  return list.get<Extents>();
}

Tensor ReadEntry(const Json& entry) {
  const Json dtype = entry.value("dtype", Json());
  if (!dtype.is_string()) Refuse("it has no dtype");
  const Extents offsets = Counts(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    Refuse("its data_offsets are not a beginning and an end");
  }
  Extents shape = Counts(entry, "shape");
  if (shape.size() > kMostAxes) Refuse("it has more than ", kMostAxes, " axes");
  return {dtype.get<std::string>(), std::move(shape), offsets[0], offsets[1]};
}

// Takes each entry from the JSON parser as it ends, so that the parser holds one at a time. It
// refuses a repeated key, of which the parser would silently keep the last.
class TensorListReader {
 public:
  using Event = Json::parse_event_t;

  explicit TensorListReader(bool keeps_metadata) : keeps_metadata_(keeps_metadata) {}

  // Returns whether the parser is to keep `parsed`.
  bool Take(int depth, Event event, const Json& parsed) {
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens && depth > 2) Refuse("its header is nested more deeply than the format allows");
    if (depth == 0) return true;
    if (depth == 1 && event == Event::key) {
      name_ = parsed.get<std::string>();
      keys_.clear();
      items_ = 0;
      if (tensors_.contains(name_)) Refuse("it has two tensors named ", Quote(name_));
    }
    if (name_ == kMetadataKey) return keeps_metadata_;
    return About(Cat("tensor ", Quote(name_)), [&] { return TakeOfTensor(depth, event, parsed); });
  }

  Tensors Finish() { return std::move(tensors_); }

 private:
  bool TakeOfTensor(int depth, Event event, const Json& parsed) {
    if (++items_ > 4 * kMostAxes) Refuse("it has more than ", kMostAxes, " axes or fields");
    if (depth > 1) {
      if (event == Event::key && !keys_.insert(parsed.get<std::string>()).second) {
        Refuse("it has ", Quote(parsed.get<std::string>()), " twice");
      }
      return true;
    }
    if (event == Event::key || event == Event::object_start) return true;
    if (event != Event::object_end) Refuse("it is not described by a JSON object");
    tensors_.emplace(name_, ReadEntry(parsed));
    return false;
  }

  bool keeps_metadata_;
  Tensors tensors_;
  std::string name_;
  std::set<std::string> keys_;
  size_t items_ = 0;
};

// The tensors must fill the data, with no gap or overlap.
void CheckRanges(const Tensors& tensors, int64_t data_bytes) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.begin, tensor.end);
  std::ranges::sort(ranges);
  int64_t filled = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != filled) {
      Refuse("its tensors ", begin < filled ? "overlap" : "leave a gap", " at byte ",
             std::min(begin, filled), " of the data");
    }
    filled = end;
  }
  if (filled != data_bytes) {
    Refuse("its header promises ", filled, " bytes of data, but the file holds ", data_bytes,
           filled > data_bytes ? "; copy or download it again" : "");
  }
}

}  // namespace

// No text has a zero byte, and no header is so long that its length has none.
bool IsSafetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[7] == '\0' && bytes[8] == '{';
}

Tensors TakeTensorList(std::string_view& bytes, std::string* metadata) {
  if (!IsSafetensors(bytes)) Refuse("it does not begin as a .safetensors file does");
  uint64_t length = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&length), sizeof length));
  if (length > bytes.size()) {
    Refuse("it promises a header of ", length, " bytes, but the file holds ", bytes.size());
  }
  if (length > kMostHeaderBytes) {
    Refuse("its header has ", length, " bytes, but the limit is ", kMostHeaderBytes);
  }
  TensorListReader reader(metadata != nullptr);
  try {
    const Json rest =
        Json::parse(bytes.substr(0, length), [&](int depth, Json::parse_event_t event, Json& json) {
          return reader.Take(depth, event, json);
        });
    if (metadata != nullptr && rest.contains(kMetadataKey)) *metadata = rest[kMetadataKey].dump();
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    Refuse("its header is not JSON:", Escape(what.substr(what.find(']') + 1)));
  }
  bytes.remove_prefix(length);
  Tensors tensors = reader.Finish();
  CheckRanges(tensors, std::ssize(bytes));
  return tensors;
}

const FileType& TypeOfTensor(const Tensor& tensor) {
  const auto type = std::ranges::find(FileTypes(), tensor.dtype, &FileType::safetensors_name);
  if (tensor.dtype.empty() || type == FileTypes().end()) {
    Refuse("its dtype ", Quote(tensor.dtype), " is not one that gemmd can multiply; convert it");
  }
  return *type;
}

Loaded ReadTensor(const Tensor& tensor, const FileContents& data) {
  return ReadBinaryArray({TypeOfTensor(tensor), tensor.shape},
                         {data.bytes.substr(tensor.begin, tensor.end - tensor.begin), data.owner});
}

}  // namespace gemm
