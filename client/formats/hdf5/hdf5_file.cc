#include "client/formats/hdf5/hdf5_file.h"

#include <algorithm>
#include <functional>

#include "client/formats/convert.h"
#include "client/formats/hdf5/dataset.h"
#include "client/formats/matlab/matio_support.h"
#include "client/formats/matlab/variables.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace hdf5 {
namespace {

// An array that has been found, and how to read it.
struct Found {
  ElementType type;
  Extents extents;
  std::function<Loaded(const SliceText&, const ReadLimits&)> read;
  bool has_pages = false;  // Whether MATLAB or Octave wrote it.
  bool is_packed = false;  // This and the next are netCDF's conventions.
  std::optional<double> missing{};
};

Found Dense(Dataset dataset) {
  const auto shared = std::make_shared<Dataset>(std::move(dataset));
  return {shared->type(), shared->extents(),
          [shared](const auto& slice, const auto& limits) { return shared->Read(slice, limits); }};
}

Id Member(hid_t group, const char* name) {
  std::optional<Id> member = OpenObject(group, name);
  if (!member) Refuse("it is damaged: it lacks its ", name);
  return std::move(*member);
}

std::vector<int64_t> Integers(const Dataset& dataset, const ReadLimits& limits) {
  const Matrix values = ConvertMatrix(dataset.Read({}, limits).view, ElementType::kI64);
  const std::span<const int64_t> elements = values.elements<int64_t>();
  return {elements.begin(), elements.end()};
}

// An empty array's dataset holds its extents.
Found Empty(ElementType type, const Dataset& shape) {
  const Extents extents = Integers(shape, {.unpacked_bytes = kMostAxes * sizeof(int64_t)});
  if (std::ranges::count(extents, 0) == 0) Refuse("it is damaged: an empty array has elements");
  const ViewSpec spec = SpecOf(type, extents);
  return {type, extents, [=](const SliceText& slice, const ReadLimits&) {
            return ApplySlice(Loaded::Own(Matrix(spec), extents), slice);
          }};
}

// One of all zeros lacks its rows and values.
Found Sparse(hid_t group, double rows, ElementType type) {
  const auto part = [&](const char* name) {
    std::optional<Id> id = OpenObject(group, name);
    return id ? std::make_shared<Dataset>(std::move(*id), false) : nullptr;
  };
  const auto starts = part("jc");
  const auto indices = part("ir");
  const auto values = part("data");
  const bool has_rows = rows >= 0 && rows < 0x1p53;
  if (!starts || starts->extents().size() != 1 || !has_rows) {
    Refuse("it is damaged: its sparse matrix has no shape");
  }
  if (values && IsComplex(values->type())) type = values->type();
  const Extents extents = {static_cast<int64_t>(rows), starts->extents()[0] - 1};
  const ViewSpec spec = SpecOf(type, extents);
  return {type, extents, [=](const SliceText& slice, const ReadLimits& limits) {
            limits.CheckDense(spec);
            const Matrix stored =
                values ? ConvertMatrix(values->Read({}, limits).view, type) : Matrix({type});
            return ApplySlice(
                MakeDense({spec.rows, Integers(*starts, limits),
                           indices ? Integers(*indices, limits) : Extents(), stored.view()},
                          limits),
                slice);
          }};
}

ElementType TypeOfMatlabClass(const std::string& name) {
  if (name == "char") Refuse(kItIsText);
  if (name == "logical") return ElementType::kI8;
  const auto found = std::ranges::find(MatClasses(), name, &MatClass::name);
  if (found == MatClasses().end()) Refuse(kCellOrObject);
  return FileTypeNamed(found->npy_name).read_as;
}

Found FromMatlab(Id object, const std::string& class_name) {
  const ElementType type = TypeOfMatlabClass(class_name);
  if (const auto rows = NumberAttribute(object, "MATLAB_sparse"))
    return Sparse(object, *rows, type);
  const bool empty = NumberAttribute(object, "MATLAB_empty").value_or(0) != 0;
  Dataset dataset(std::move(object), true);
  if (empty) return Empty(type, dataset);
  if (class_name == "logical") dataset.ReadAsBool();
  return Dense(std::move(dataset));
}

Found FromOctave(hid_t group) {
  const std::string kind = TextOfDataset(Member(group, "type"));
  if (kind.ends_with("string")) Refuse(kItIsText);
  const bool dense = kind.find("sparse") == std::string::npos &&
                     (kind.ends_with("matrix") || kind.ends_with("scalar"));
  if (!dense || HasAttribute(group, "OCTAVE_EMPTY_MATRIX")) {
    Refuse("Octave saved it in a form of its own, as ", Quote(kind), "; save it with -v7");
  }
  Dataset dataset(Member(group, "value"), true);
  if (kind.starts_with("bool")) dataset.ReadAsBool();
  return Dense(std::move(dataset));
}

// Nothing for a group that only holds other objects.
std::optional<Found> Identify(Id object) {
  std::optional<Found> found;
  const std::string class_name = TextAttribute(object, "MATLAB_class");
  if (HasAttribute(object, "OCTAVE_NEW_FORMAT")) {
    found = FromOctave(object);
  } else if (IsGroup(object) && (class_name.empty() || class_name == "struct")) {
    return std::nullopt;
  } else if (!class_name.empty()) {
    found = FromMatlab(std::move(object), class_name);
  } else {
    const hid_t id = object;  // `found` keeps it open.
    found = Dense({std::move(object), false});
    found->is_packed = NumberAttribute(id, "scale_factor").value_or(1) != 1 ||
                       NumberAttribute(id, "add_offset").value_or(0) != 0;
    if (!IsComplex(found->type)) found->missing = NumberAttribute(id, "_FillValue");
    return found;
  }
  found->has_pages = true;
  return found;
}

void CheckNoneMissing(const View& packed, double mark) {
  const ElementType type = packed.spec().type;
  for (int64_t i = 0; i < std::ssize(packed.bytes()) / SizeOf(type); ++i) {
    if (LoadElement<double>(type, packed.bytes().data(), i) != mark) continue;
    Refuse("it has missing values, marked by its _FillValue ", mark,
           "; fill them first, or pass --unscaled to use the stored values as they are");
  }
}

class File final : public Collection {
 public:
  File(std::string_view bytes, const ReadLimits& limits)
      : file_(OpenImage(bytes)), matlab_(IsMat73(bytes)), limits_(limits) {}

  std::vector<Entry> List() override {
    std::vector<std::string> paths;  // Each group comes just before what it holds.
    const auto add = [](hid_t, const char* path, const H5L_info_t*, void* list) -> herr_t {
      static_cast<std::vector<std::string>*>(list)->emplace_back(path);
      return 0;
    };
    Check(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, add, &paths));
    std::vector<Entry> entries;
    std::string inside = "/";  // Of the last entry.
    for (const std::string& path : paths) {
      // MATLAB keeps the contents of cells and objects in groups such as #refs#.
      if (path.starts_with(inside) || (matlab_ && path.starts_with('#'))) continue;
      std::optional<Entry> entry = Describe(path, true);
      if (!entry) continue;
      entries.push_back(std::move(*entry));
      inside = path + "/";
    }
    return entries;
  }

  std::optional<Entry> Find(const std::string& name) override {
    return Describe(PathOf(name), false);
  }

  Loaded Read(const Entry& entry, const ReadOptions& options) override {
    std::optional<Id> object = OpenObject(file_, PathOf(entry.name));
    const std::optional<Found> found = object ? Identify(std::move(*object)) : std::nullopt;
    if (!found) FailAsChanged();
    if (found->is_packed && !options.scale.unscaled) {
      Refuse("it has a scale_factor or an add_offset, as netCDF packs values; unpack it first, or ",
             "pass --unscaled to use the stored values as they are");
    }
    Loaded loaded = found->read(options.slice, limits_);
    if (found->missing && !options.scale.unscaled) CheckNoneMissing(loaded.view, *found->missing);
    if (found->has_pages) NoteAxes(loaded);
    return loaded;
  }

 private:
  std::string PathOf(std::string name) const {
    if (matlab_) std::ranges::replace(name, '.', '/');
    return name.erase(0, name.find_first_not_of('/'));
  }

  std::string NameOf(std::string path) const {
    if (!matlab_) return "/" + path;
    std::ranges::replace(path, '/', '.');
    return path;
  }

  // Nothing for a plain group, and for a path that leads nowhere unless it is `listed`.
  std::optional<Entry> Describe(const std::string& path, bool listed) const {
    bool is_entry = true;
    Entry entry = DescribeEntry(NameOf(path), [&](Entry& one) {
      std::optional<Id> object = OpenObject(file_, path);
      if (!object && listed) Refuse("it is damaged, or a link that leads nowhere");
      const std::optional<Found> found = object ? Identify(std::move(*object)) : std::nullopt;
      is_entry = found.has_value();
      if (!found) return;
      one.extents = found->extents;
      one.type = found->type;
    });
    return is_entry ? std::optional(std::move(entry)) : std::nullopt;
  }

  Id file_;
  bool matlab_;
  ReadLimits limits_;
};

}  // namespace
}  // namespace hdf5

// A block of the user's may come first, of 512 bytes times a power of 2.
bool IsHdf5(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at = std::max<size_t>(2 * at, 512)) {
    if (bytes.substr(at).starts_with("\x89HDF\r\n\x1a\n")) return true;
  }
  return false;
}

bool IsMat73(std::string_view bytes) { return bytes.starts_with("MATLAB 7.3") && IsHdf5(bytes); }

std::unique_ptr<Collection> OpenHdf5(std::string_view bytes, const ReadLimits& limits) {
  if (!IsHdf5(bytes)) Refuse("it does not begin as an HDF5 file does");
  return std::make_unique<hdf5::File>(bytes, limits);
}

}  // namespace gemm
