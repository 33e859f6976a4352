// An HDF5 dataset of numbers.
#pragma once

#include "client/formats/binary_array.h"
#include "client/formats/hdf5/object.h"
#include "client/formats/read_limits.h"
#include "client/formats/slice.h"

namespace gemm::hdf5 {

class Dataset {
 public:
  /// MATLAB and Octave store the axes `reversed`. Throws kInvalidArgument unless it holds numbers
  /// that can be read.
  Dataset(Id dataset, bool reversed);

  /// For bytes that stand for true and false.
  void ReadAsBool() {
    if (type_.size == 1) type_ = FileTypeNamed("b1");
  }

  ElementType type() const { return type_.read_as; }
  const Extents& extents() const { return extents_; }

  /// Reads no more of the file than the slice needs.
  Loaded Read(const SliceText& text, const ReadLimits& limits) const;

 private:
  Id dataset_;
  bool reversed_;
  FileType type_{};
  std::optional<Id> memory_type_;
  Extents extents_;
  int64_t chunk_bytes_ = 0;
};

}  // namespace gemm::hdf5
