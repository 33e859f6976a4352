// Owners of the HDF5 library's objects, and its failures as exceptions.
#pragma once

#include <hdf5.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace gemm::hdf5 {

/// Throws kInvalidArgument with the library's cause.
[[noreturn]] void RefuseAsDamaged();

template <class Result>
Result Check(Result result) {
  if (result < 0) RefuseAsDamaged();
  return result;
}

/// Owns an identifier of any kind.
class Id {
 public:
  /// Throws if the call that gave `id` has failed.
  explicit Id(hid_t id) : id_(Check(id)) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

/// Opens bytes that outlast the result as a file, without copying them.
Id OpenImage(std::string_view bytes);

/// Nothing if there is no such object. Throws kInvalidArgument for a link to another file.
std::optional<Id> OpenObject(hid_t parent, const std::string& path);

inline bool IsGroup(hid_t object) { return H5Iget_type(object) == H5I_GROUP; }
inline bool HasAttribute(hid_t object, const char* name) {
  return Check(H5Aexists(object, name)) > 0;
}

/// Empty unless it is one short string of a fixed length.
std::string TextAttribute(hid_t object, const char* name);
std::string TextOfDataset(hid_t dataset);

/// Nothing if there is no such attribute.
std::optional<double> NumberAttribute(hid_t object, const char* name);

}  // namespace gemm::hdf5
