// Small .safetensors files with several tensors.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "client/formats/binary_array.h"
#include "common/base/text.h"
#include "common/matrix/element.h"

namespace gemm::test {

struct NamedTensor {
  std::string name;
  std::string dtype;
  Extents shape;
  std::vector<double> values = {1};  ///< Row by row, and repeated to fill the shape.
};

inline std::string CheckpointBytes(const std::vector<NamedTensor>& tensors) {
  std::string header;
  std::string data;
  for (const NamedTensor& tensor : tensors) {
    const FileType& type =
        *std::ranges::find(FileTypes(), tensor.dtype, &FileType::safetensors_name);
    std::string shape;
    size_t count = 1;
    for (const int64_t extent : tensor.shape) {
      shape += Cat(shape.empty() ? "" : ",", extent);
      count *= extent;
    }
    const size_t begin = data.size();
    for (size_t i = 0; i < count; ++i) {
      int64_t bits = 0;
      StoreElement(type.read_as, reinterpret_cast<std::byte*>(&bits), 0,
                   tensor.values[i % tensor.values.size()]);
      data.append(reinterpret_cast<const char*>(&bits), type.size);
    }
    header += Cat(header.empty() ? "{\"" : ",\"", tensor.name, R"(":{"dtype":")", tensor.dtype,
                  R"(","shape":[)", shape, R"(],"data_offsets":[)", begin, ",", data.size(), "]}");
  }
  header += '}';
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace gemm::test
