// matio verifies no checksum, takes a file that is cut short for a whole one, and has no limit on
// what it unpacks. So it gets one variable at a time, as a file in memory, unpacked and checked.
#include "client/formats/matlab/mat_reader.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/compression.h"
#include "client/formats/convert.h"
#include "client/formats/matlab/mat_elements.h"
#include "client/formats/matlab/matio_support.h"
#include "client/formats/matlab/variables.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"

namespace gemm {
namespace {

using namespace std::string_view_literals;

constexpr size_t kEnoughToDescribe = 4096;

void CheckMatio(const std::function<bool()>& calls) {
  if (const auto failure = MatioFailure(calls)) Refuse("it is damaged: ", *failure);
}

bool IsCellOrObject(uint32_t kind) {
  return kind == MAT_C_CELL || kind == MAT_C_OBJECT || kind >= MAT_C_FUNCTION;
}

// Of the real part.
const FileType& PartTypeOf(const matvar_t& variable) {
  // A sparse matrix's class is double, but its values may be stored in any type.
  const auto found = variable.class_type == MAT_C_SPARSE
                         ? std::ranges::find(MatClasses(), variable.data_type, &MatClass::data_type)
                         : std::ranges::find(MatClasses(), variable.class_type, &MatClass::id);
  if (found != MatClasses().end()) {
    return FileTypeNamed(variable.isLogical != 0 && found->id == MAT_C_UINT8 ? "b1"
                                                                             : found->npy_name);
  }
  switch (variable.class_type) {
    case MAT_C_CHAR: Refuse(kItIsText);
    case MAT_C_STRUCT: Refuse("it is a struct array; save the matrices in it as variables");
    default: Refuse(kCellOrObject);
  }
}

ElementType DenseTypeOf(const matvar_t& variable) {
  const bool sparse = variable.class_type == MAT_C_SPARSE;
  const FileType& part =
      sparse ? FileTypeNamed(variable.isLogical != 0 ? "b1" : "f8") : PartTypeOf(variable);
  return (variable.isComplex != 0 ? ComplexFileType(part) : part).read_as;
}

void DescribeVariable(const matvar_t& variable, Entry& entry) {
  entry.type = DenseTypeOf(variable);
  if (variable.rank < 2 || std::cmp_greater(variable.rank, kMostAxes) || variable.dims == nullptr) {
    Refuse("it has ", variable.rank, " axes");
  }
  entry.extents.assign(variable.dims, variable.dims + variable.rank);
  SpecOf(entry.type, entry.extents);
}

// Adds the variable itself, or each field if it is one struct.
// NOLINTNEXTLINE(misc-no-recursion): CheckArrays has limited the depth.
void AddFields(const std::string& name, matvar_t& variable, std::map<std::string, matvar_t*>& all) {
  const bool one_struct = variable.class_type == MAT_C_STRUCT && variable.rank == 2 &&
                          variable.dims[0] == 1 && variable.dims[1] == 1;
  const unsigned fields = one_struct ? Mat_VarGetNumberOfFields(&variable) : 0;
  if (fields == 0) all.emplace(name, &variable);
  for (unsigned i = 0; i < fields; ++i) {
    matvar_t* field = Mat_VarGetStructFieldByIndex(&variable, i, 0);
    if (field == nullptr) Refuse("it is damaged: ", Quote(name), " lacks a field");
    AddFields(Cat(name, ".", Mat_VarGetStructFieldnames(&variable)[i]), *field, all);
  }
}

// `count` elements, which matio has read to `data`. It keeps a complex number's parts apart, and
// `read` makes a matrix of each.
template <class Read>
Loaded JoinParts(const matvar_t& variable, const void* data, int64_t count, Read read) {
  if (data == nullptr && count > 0) Refuse("it is damaged: the elements are missing");
  const auto part = [&](const void* first) {
    return read(
        {static_cast<const char*>(first), static_cast<size_t>(count * PartTypeOf(variable).size)});
  };
  if (variable.isComplex == 0) return part(data);
  const auto* parts = static_cast<const mat_complex_split_t*>(data);
  const Loaded real = part(count > 0 ? parts->Re : nullptr);
  const Loaded imaginary = part(count > 0 ? parts->Im : nullptr);
  ViewSpec spec = real.view.spec();
  const int64_t size = SizeOf(spec.type);
  spec.type = ComplexFileType(FileTypeOf(spec.type)).read_as;
  Matrix joined(spec);
  const std::span<std::byte> out = joined.view().bytes();
  for (int64_t at = 0; at < count * size; at += size) {
    std::memcpy(&out[2 * at], &real.view.bytes()[at], size);
    std::memcpy(&out[(2 * at) + size], &imaginary.view.bytes()[at], size);
  }
  return Loaded::Own(std::move(joined), real.extents);
}

Loaded ReadSparseVariable(const matvar_t& variable, const ReadLimits& limits) {
  const auto* sparse = static_cast<const mat_sparse_t*>(variable.data);
  if (sparse == nullptr || variable.rank != 2 || sparse->njc != variable.dims[1] + 1) {
    Refuse("it is damaged: its sparse matrix lacks columns");
  }
  const int64_t count = sparse->ndata;
  const Loaded values = JoinParts(variable, sparse->data, count, [&](std::string_view part) {
    const Loaded stored = ReadBinaryArray({PartTypeOf(variable), {count}}, {part, nullptr});
    return Loaded::Own(ConvertMatrix(stored.view, PartType(DenseTypeOf(variable))));
  });
  const std::vector<int64_t> starts(sparse->jc, sparse->jc + sparse->njc);
  const std::vector<int64_t> rows(sparse->ir, sparse->ir + sparse->nir);
  return MakeDense({static_cast<int64_t>(variable.dims[0]), starts, rows, values.view}, limits);
}

// One top-level variable, of which enough has been unpacked to describe it.
struct Unpacking {
  explicit Unpacking(Blocks blocks)
      : rest(std::move(blocks)), head(Gather(rest, ReadLimits::None(), kEnoughToDescribe)) {}

  Blocks rest;
  FileContents head;
};

// One top-level variable, as a file of its own.
struct OpenVariable {
  Descriptor memory{memfd_create("gemm-client", MFD_CLOEXEC)};
  MatFile file;
  std::shared_ptr<matvar_t> variable;
  std::map<std::string, matvar_t*> fields;  // Or the variable itself.
};

class MatFileReader final : public Collection {
 public:
  MatFileReader(std::string_view bytes, const ReadLimits& limits)
      : header_(bytes.substr(0, kMatHeader)), framing_{header_.ends_with("MI")}, limits_(limits) {
    for (size_t at = kMatHeader; at < bytes.size();) {
      const std::string_view rest = bytes.substr(at);
      const size_t size = kMatTag + framing_.Word(rest, 4);
      if (size > rest.size()) {
        Refuse("it is cut short: a variable needs ", size, " bytes, but ", rest.size(),
               " are left");
      }
      Index(rest.substr(0, size));
      at += size;
    }
  }

  std::vector<Entry> List() override { return entries_; }

  // A field of a struct that cannot be read has that struct's problem.
  std::optional<Entry> Find(const std::string& name) override {
    if (std::optional<Entry> entry = Collection::Find(name)) return entry;
    const std::optional<Entry> outer = Collection::Find(name.substr(0, name.find('.')));
    return outer && !outer->is_readable() ? outer : std::nullopt;
  }

  Loaded Read(const Entry& entry, const ReadOptions& options) override {
    const std::string_view element = elements_.at(entry.name);
    if (!last_ || element.data() != last_element_.data()) {
      last_.reset();
      last_ = Open(Unpacking(Unpack(element)), true);
      last_element_ = element;
    }
    const auto field = last_->fields.find(entry.name);
    if (field == last_->fields.end()) FailAsChanged();
    Loaded loaded = ReadVariable(*field->second, entry);
    NoteAxes(loaded);
    return ApplySlice(std::move(loaded), options.slice);
  }

 private:
  // A struct must be read whole for its fields. A variable that fails spoils no other.
  void Index(std::string_view element) {
    const Unpacking unpacking(Unpack(element));
    const auto add = [&](const std::string& name, const auto& describe) {
      if (elements_.emplace(name, element).second) {
        entries_.push_back(DescribeEntry(name, describe));
      } else if (!name.empty()) {
        Refuse("it has two variables named ", Quote(name));
      }
    };
    std::string own_name;
    std::optional<OpenVariable> open;
    const auto failure = FailureOf([&] {
      const MatStart start = framing_.StartOf(unpacking.head.bytes);
      own_name = start.name;
      // MATLAB keeps the contents of objects in a variable without a name.
      if (start.name.empty() || IsCellOrObject(start.kind())) Refuse(kCellOrObject);
      open = Open(unpacking, start.kind() == MAT_C_STRUCT);
    });
    if (failure) add(own_name, [&](Entry&) { throw Error(*failure); });
    if (!open) return;
    for (const auto& field : open->fields) {
      add(field.first, [&](Entry& entry) { DescribeVariable(*field.second, entry); });
    }
  }

  Blocks Unpack(std::string_view element) const {
    if (framing_.Word(element, 0) == MAT_T_COMPRESSED) return Inflate(element.substr(kMatTag));
    return [element]() mutable {
      constexpr size_t kBlock = 1 << 16;
      return std::exchange(element, element.substr(std::min(kBlock, element.size())))
          .substr(0, kBlock);
    };
  }

  // Without `whole`, it lacks the elements.
  OpenVariable Open(const Unpacking& unpacking, bool whole) const {
    constexpr std::string_view kPlace = "a copy in memory";
    const Blocks& next = unpacking.rest;
    const FileContents& head = unpacking.head;
    const std::string name(framing_.StartOf(head.bytes).name);
    const auto promised = static_cast<int64_t>(kMatTag + framing_.Word(head.bytes, 4));
    OpenVariable open;
    if (!open.memory) Fail(ErrorCode::kSystem, SystemMessage(errno));
    WriteAll(open.memory.get(), Cat(header_, head.bytes), kPlace);
    const std::string path = Cat("/proc/self/fd/", open.memory.get());
    if (whole) {
      limits_.CheckUnpacked(promised);
      int64_t bytes = std::ssize(head.bytes);
      for (std::string_view block = next(); !block.empty(); block = next()) {
        bytes += std::ssize(block);
        limits_.CheckUnpacked(bytes);
        WriteAll(open.memory.get(), block, kPlace);
      }
      WithFile(path,
               [&](const auto& file) { framing_.CheckArrays(file.bytes.substr(kMatHeader)); });
    }
    CheckMatio([&] {
      open.file.reset(Mat_Open(path.c_str(), MAT_ACC_RDONLY));
      if (open.file) open.variable = MatVariable(Mat_VarReadNextInfo(open.file.get()));
      return open.variable != nullptr;
    });
    AddFields(name, *open.variable, open.fields);
    return open;
  }

  Loaded ReadVariable(matvar_t& variable, const Entry& entry) const {
    const bool sparse = variable.class_type == MAT_C_SPARSE;
    const ViewSpec spec = SpecOf(entry.type, entry.extents);
    const int64_t count = Shape{spec.batch, spec.rows, spec.cols}.elements();
    if (sparse) limits_.CheckDense(spec);
    if (!sparse) limits_.CheckUnpacked(count * SizeOf(entry.type));
    if (variable.data == nullptr && (sparse || count > 0)) {
      CheckMatio([&] { return Mat_VarReadDataAll(last_->file.get(), &variable) == 0; });
    }
    if (sparse) return ReadSparseVariable(variable, limits_);
    return JoinParts(variable, variable.data, count, [&](std::string_view part) {
      return ReadBinaryArray({PartTypeOf(variable), entry.extents, false, true},
                             {part, last_->variable});
    });
  }

  std::string header_;
  MatElements framing_;
  ReadLimits limits_;
  std::vector<Entry> entries_;
  std::map<std::string, std::string_view> elements_;  // That hold each entry.
  std::string_view last_element_;                     // Several fields of it may be read.
  std::optional<OpenVariable> last_;
};

}  // namespace

// The header is text, but ends in a version and a mark of the byte order.
bool IsMat(std::string_view bytes) {
  const std::string_view end = bytes.substr(std::min(kMatHeader - 4, bytes.size()), 4);
  return end == "\0\1IM"sv || end == "\1\0MI"sv;
}

std::unique_ptr<Collection> OpenMat(std::string_view bytes, const ReadLimits& limits) {
  if (!IsMat(bytes)) {
    Refuse("it is not a MATLAB file of version 5 to 7.3; in MATLAB or Octave, load it and save it ",
           "with -v7");
  }
  return std::make_unique<MatFileReader>(bytes, limits);
}

}  // namespace gemm
