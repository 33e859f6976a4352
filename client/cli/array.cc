#include "client/cli/array.h"

#include <filesystem>
#include <utility>

#include "client/cli/progress.h"
#include "client/cli/terminal.h"
#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

StoredMatrix FindWhole(const Client& client, std::string_view source) {
  return IsName(source) ? client.Find(ParseQualifiedName(source))
                        : client.FindJob(ParseJobId(source)).result();
}

Array ViewAsArray(const StoredMatrix& whole, std::string_view text) {
  return About(Quote(text), [&] {
    Extents extents = ExtentsOf(whole.spec(), whole.array_shape());
    SizedView sized{Reshaped(whole.spec(), extents), PackedBytes("the matrix", whole.spec())};
    if (const SliceText ranges = SlicedText::Of(text).ranges) {
      const Slice slice = Slice::Of(ranges, extents);
      Narrow(slice, extents, sized);
      const std::optional<ViewSpec> view = SqueezedView(sized.view, slice.extents);
      if (!view) Refuse("that is no view of a stored batch; keep the axis, with 0:1 in place of 0");
      sized.view = *view;
      extents = slice.extents;
    }
    return Array{whole, sized, std::move(extents)};
  });
}

}  // namespace

std::string ParseName(std::string_view text) {
  std::string name = ParseQualifiedName(text);
  CheckName(name);
  return name;
}

std::string ParseQualifiedName(std::string_view text) {
  if (!IsName(text)) Refuse(Quote(text), " is not a stored matrix, which is written @NAME");
  text.remove_prefix(1);
  QualifiedName::Parse(text);
  return std::string(text);
}

std::string ParseJobId(std::string_view text) {
  const std::string_view id = IsJob(text) ? text.substr(text.find(':') + 1) : text;
  if (id.empty() || IsName(id)) Refuse(Quote(text), " is not a job's id, which submit prints");
  return std::string(id);
}

Array Array::Of(const Loaded& loaded) {
  return {loaded, {loaded.view.spec(), std::ssize(loaded.view.bytes())}, loaded.extents};
}

Operand Array::operand() const {
  if (const auto* stored = std::get_if<StoredMatrix>(&source)) return stored->Viewed(sized.view);
  return View(std::get<Loaded>(source).view.bytes(), sized.view);
}

Loaded Array::Load(const Client& client) const {
  if (const auto* stored = std::get_if<StoredMatrix>(&source)) {
    return Loaded::Own(client.Get(stored->Viewed(sized.view)), extents);
  }
  const auto& loaded = std::get<Loaded>(source);
  return {View(loaded.view.bytes(), sized.view), loaded.owner, extents};
}

Array OpenArray(const Client& client, std::string_view text, const OperandOptions& options) {
  const std::string_view source = SlicedText::Of(text).source;
  if (IsStored(text)) {
    Array stored = ViewAsArray(FindWhole(client, source), text);
    if (!options.read.may_be_scalar) About(Quote(text), [&] { CheckHasAxes(stored.extents); });
    return stored;
  }
  // What comes from a pipe or a device may be typed on this terminal.
  std::error_code error;
  const bool quiet = source == "-" || std::filesystem::is_other(source, error);
  const auto load = [&] { return LoadOperand(text, options); };
  const Loaded loaded = quiet ? load() : WithProgress("reading", load);
  for (const std::string& note : loaded.notes) Say(Cat(Quote(text), ": ", note));
  return Array::Of(loaded);
}

void ConvertArray(std::string_view text, Array& array, ElementType type) {
  const ViewSpec& spec = array.sized.view;
  if (spec.type == type) return;
  if (array.is_stored()) {
    Refuse(Quote(text), " is stored as ", spec.type, ", but must be ", type,
           "; convert it with put --dtype ", type);
  }
  const View view(std::get<Loaded>(array.source).view.bytes(), spec);
  const ProgressBar bar("rounding");
  Matrix converted = About(Quote(text), [&] { return ConvertMatrix(view, type); });
  array = Array::Of(Loaded::Own(std::move(converted), array.extents));
}

Selection SelectStored(const Client& client, std::string_view text) {
  const auto [source, ranges] = SlicedText::Of(text);
  const StoredMatrix whole = FindWhole(client, source);
  if (!ranges) return {whole, ExtentsOf(whole.spec(), whole.array_shape())};
  const Array part = ViewAsArray(whole, text);
  const ViewSpec& view = part.sized.view;
  const bool column = part.extents.size() == 1 && whole.spec().rows > 1 && whole.spec().cols == 1;
  return {whole.Viewed(column ? view.Transposed() : view), part.extents};
}

}  // namespace gemm
