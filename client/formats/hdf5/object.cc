#include "client/formats/hdf5/object.h"

#include <hdf5_hl.h>

#include <array>

#include "common/base/text.h"

namespace gemm::hdf5 {
namespace {

template <class Read>
std::string ShortText(const Id& type, const Id& space, Read read) {
  std::array<char, 256> text{};
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) != 0 ||
      H5Tget_size(type) >= text.size() || H5Sget_simple_extent_npoints(space) != 1) {
    return "";
  }
  Check(read(type, text.data()));
  return text.data();
}

}  // namespace

void RefuseAsDamaged() {
  std::string cause;
  const auto take_first = [](unsigned, const H5E_error2_t* error, void* text) -> herr_t {
    if (error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 1;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_first, &cause);
  Refuse("it is damaged or cut short, or too new for HDF5 ", H5_VERS_MAJOR, ".", H5_VERS_MINOR,
         ": ", Escape(cause), "; if h5py can read it, save it again without libver='latest'");
}

Id OpenImage(std::string_view bytes) {
  H5dont_atexit();  // After a damaged file, its clean-up may print or crash.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  // Without H5LT_FILE_IMAGE_OPEN_RW it writes nothing.
  return Id(H5LTopen_file_image(const_cast<char*>(bytes.data()), bytes.size(),
                                H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE));
}

std::optional<Id> OpenObject(hid_t parent, const std::string& path) {
  bool leaves_the_file = false;
  const auto deny = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                       void* leaves) -> herr_t {
    *static_cast<bool*>(leaves) = true;
    return -1;
  };
  const Id access(H5Pcreate(H5P_LINK_ACCESS));
  Check(H5Pset_elink_cb(access, deny, &leaves_the_file));
  const bool exists = H5Lexists(parent, path.c_str(), access) > 0 &&
                      H5Oexists_by_name(parent, path.c_str(), access) > 0;
  if (leaves_the_file) Refuse("it is a link to another file; name that file");
  return exists ? std::optional(Id(H5Oopen(parent, path.c_str(), access))) : std::nullopt;
}

std::string TextAttribute(hid_t object, const char* name) {
  if (!HasAttribute(object, name)) return "";
  const Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  return ShortText(Id(H5Aget_type(attribute)), Id(H5Aget_space(attribute)),
                   [&](hid_t type, char* to) { return H5Aread(attribute, type, to); });
}

std::string TextOfDataset(hid_t dataset) {
  return ShortText(Id(H5Dget_type(dataset)), Id(H5Dget_space(dataset)), [&](hid_t type, char* to) {
    return H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, to);
  });
}

std::optional<double> NumberAttribute(hid_t object, const char* name) {
  if (!HasAttribute(object, name)) return std::nullopt;
  const Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  const H5T_class_t kind = H5Tget_class(Id(H5Aget_type(attribute)));
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT) ||
      H5Sget_simple_extent_npoints(Id(H5Aget_space(attribute))) != 1) {
    Refuse("its attribute ", name, " is not one number");
  }
  double number = 0;
  Check(H5Aread(attribute, H5T_NATIVE_DOUBLE, &number));
  return number;
}

}  // namespace gemm::hdf5
