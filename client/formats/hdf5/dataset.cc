#include "client/formats/hdf5/dataset.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "client/formats/collection.h"
#include "client/formats/number.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm::hdf5 {
namespace {

// One of our types, and how the library is to convert elements so that they are of it.
struct Conversion {
  FileType type;
  Id in_memory;
};

Conversion ForInteger(hid_t stored) {
  const bool is_signed = H5Tget_sign(stored) != H5T_SGN_NONE;
  const size_t size = H5Tget_size(stored);
  if (!std::has_single_bit(size) || size > 8) Refuse("its integers have ", size, " bytes");
  Id plain(H5Tcopy(is_signed ? H5T_STD_I64LE : H5T_STD_U64LE));
  Check(H5Tset_size(plain, size));
  return {FileTypeNamed(Cat(is_signed ? "i" : "u", size)), std::move(plain)};
}

Conversion ForFloat(hid_t stored) {
  using enum ElementType;
  size_t unused = 0;
  size_t exponent = 0;
  size_t fraction = 0;
  Check(H5Tget_fields(stored, &unused, &unused, &exponent, &unused, &fraction));
  for (const auto& [type, bits] : {std::pair(kF64, 11U), {kF32, 8}, {kF16, 5}, {kBF16, 8}}) {
    const size_t size = SizeOf(type);
    if (exponent != bits || 1 + exponent + fraction != 8 * size) continue;
    Id plain(H5Tcopy(H5T_IEEE_F64LE));
    Check(H5Tset_fields(plain, (8 * size) - 1, fraction, exponent, 0, fraction));
    Check(H5Tset_size(plain, size));
    Check(H5Tset_ebias(plain, (1U << (exponent - 1)) - 1));
    if (H5Tget_ebias(stored) == H5Tget_ebias(plain)) return {FileTypeOf(type), std::move(plain)};
  }
  Refuse("its numbers are not float16, bfloat16, float32 or float64; convert them");
}

std::string MemberName(hid_t type, unsigned index) {
  const std::unique_ptr<char, herr_t (*)(void*)> name(H5Tget_member_name(type, index),
                                                      H5free_memory);
  return name ? name.get() : "";
}

// h5py calls the parts r and i, and MATLAB and Octave real and imag.
Conversion ForComplex(hid_t stored) {
  const auto is_one_of = [](const std::string& name, std::array<std::string_view, 3> names) {
    return std::ranges::count(names, LowerCase(name)) > 0;
  };
  std::array<std::string, 2> names;
  if (H5Tget_nmembers(stored) == 2) names = {MemberName(stored, 0), MemberName(stored, 1)};
  if (is_one_of(names[1], {"r", "re", "real"})) std::swap(names[0], names[1]);
  if (!is_one_of(names[0], {"r", "re", "real"}) || !is_one_of(names[1], {"i", "im", "imag"})) {
    Refuse("it holds records, not a matrix of numbers; convert it with ",
           "numpy.lib.recfunctions.structured_to_unstructured");
  }
  const Id first(H5Tget_member_type(stored, 0));
  if (H5Tget_class(first) != H5T_FLOAT || H5Tequal(first, Id(H5Tget_member_type(stored, 1))) <= 0) {
    Refuse("its complex numbers are not pairs of float32 or of float64; convert them");
  }
  const Conversion part = ForFloat(first);
  Conversion pair{ComplexFileType(part.type), Id(H5Tcreate(H5T_COMPOUND, 2 * part.type.size))};
  Check(H5Tinsert(pair.in_memory, names[0].c_str(), 0, part.in_memory));
  Check(H5Tinsert(pair.in_memory, names[1].c_str(), part.type.size, part.in_memory));
  return pair;
}

Conversion ConversionOf(hid_t stored) {
  switch (H5Tget_class(stored)) {
    case H5T_INTEGER: return ForInteger(stored);
    case H5T_FLOAT: return ForFloat(stored);
    case H5T_COMPOUND: return ForComplex(stored);
    case H5T_STRING: Refuse(kItIsText);
    case H5T_ENUM:  // As h5py stores bool.
      if (H5Tget_size(stored) == 1 && H5Tget_nmembers(stored) == 2 &&
          MemberName(stored, 0) == "FALSE") {
        return {FileTypeNamed("b1"), Id(H5Tcopy(stored))};
      }
      [[fallthrough]];
    default: Refuse("it holds something other than numbers");
  }
}

// The library would put zeros for a virtual dataset's missing sources.
void CheckStorage(hid_t creation) {
  if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) != 0) {
    Refuse("its elements lie in other files; name those, or join them with h5repack -l CONTI");
  }
  for (int i = 0; i < Check(H5Pget_nfilters(creation)); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter = Check(
        H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr));
    if (H5Zfilter_avail(filter) > 0) continue;
    Refuse("it is compressed with the filter ", Quote(name.data()), ", which HDF5 lacks here; ",
           "save it with gzip, or set HDF5_PLUGIN_PATH to a folder that has the filter");
  }
}

int64_t ChunkBytes(hid_t creation, int64_t element_bytes) {
  if (H5Pget_layout(creation) != H5D_CHUNKED) return 0;
  std::array<hsize_t, H5S_MAX_RANK> sides{};
  int64_t bytes = element_bytes;
  for (int axis = Check(H5Pget_chunk(creation, H5S_MAX_RANK, sides.data())); axis-- > 0;) {
    bytes = CheckedMulAdd(bytes, static_cast<int64_t>(sides.at(axis)), 0, "its chunk");
  }
  return bytes;
}

}  // namespace

Dataset::Dataset(Id dataset, bool reversed) : dataset_(std::move(dataset)), reversed_(reversed) {
  if (H5Iget_type(dataset_) != H5I_DATASET) Refuse("it is not a dataset");
  const Id stored(H5Dget_type(dataset_));
  Conversion conversion = ConversionOf(stored);
  type_ = conversion.type;
  memory_type_ = std::move(conversion.in_memory);
  const Id space(H5Dget_space(dataset_));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) Refuse("it has no shape");
  std::array<hsize_t, H5S_MAX_RANK> sides{};
  const int axes = Check(H5Sget_simple_extent_dims(space, sides.data(), nullptr));
  extents_.assign(sides.begin(), sides.begin() + axes);
  if (reversed_) std::ranges::reverse(extents_);
  SpecOf(type(), extents_);
  const Id creation(H5Dget_create_plist(dataset_));
  CheckStorage(creation);
  chunk_bytes_ = ChunkBytes(creation, static_cast<int64_t>(H5Tget_size(stored)));
}

Loaded Dataset::Read(const SliceText& text, const ReadLimits& limits) const {
  const Slice slice = Slice::Of(text, extents_);
  const ViewSpec spec = SpecOf(type(), slice.extents);
  const int64_t count = Shape{spec.batch, spec.rows, spec.cols}.elements();
  limits.CheckUnpacked(std::max(PackedBytes("the matrix", spec), chunk_bytes_));
  const auto bytes = std::make_shared<Matrix>(ViewSpec{ElementType::kI8, 1, count * type_.size});
  const std::span<std::byte> out = bytes->view().bytes();
  if (count > 0) {
    std::ranges::fill(out, std::byte{0});  // Chunks that were never written may have no fill value.
    std::vector<hsize_t> firsts;
    std::vector<hsize_t> counts;
    for (const Slice::Range& range : slice.ranges) {
      firsts.insert(reversed_ ? firsts.begin() : firsts.end(), range.first);
      counts.insert(reversed_ ? counts.begin() : counts.end(), range.count);
    }
    const Id from(H5Dget_space(dataset_));
    const Id to(H5Screate_simple(static_cast<int>(counts.size()), counts.data(), nullptr));
    if (!counts.empty()) {
      Check(H5Sselect_hyperslab(from, H5S_SELECT_SET, firsts.data(), nullptr, counts.data(),
                                nullptr));
    }
    Check(H5Dread(dataset_, memory_type_.value(), to, from, H5P_DEFAULT, out.data()));
  }
  return ReadBinaryArray({type_, slice.extents, false, reversed_},
                         {{reinterpret_cast<const char*>(out.data()), out.size()}, bytes});
}

}  // namespace gemm::hdf5
