#include "client/cli/array.h"

#include <fmt/format.h>

#include <utility>

#include "common/labels.h"
#include "common/text.h"
#include "common/view_check.h"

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
    if (const auto ranges = SlicedText::Of(text).ranges) Slice(*ranges, sized, extents);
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

Operand Array::operand() const {
  if (const auto* stored = std::get_if<StoredMatrix>(&source)) return stored->Viewed(sized.view);
  return View(std::get<Loaded>(source).view.bytes(), sized.view);
}

Array OpenArray(const Client& client, std::string_view text, const OperandDefaults& defaults) {
  if (IsStored(text)) return ViewAsArray(FindWhole(client, SlicedText::Of(text).source), text);
  const Loaded loaded = LoadOperand(text, defaults);
  for (const std::string& note : loaded.notes) {
    fmt::print(stderr, "gemm-client: {}: {}\n", Quote(text), note);
  }
  const ViewSpec& spec = loaded.view.spec();
  return {loaded, {spec, std::ssize(loaded.view.bytes())}, ExtentsOf(spec, loaded.axes)};
}

Selection SelectStored(const Client& client, std::string_view text) {
  const auto [source, ranges] = SlicedText::Of(text);
  const StoredMatrix whole = FindWhole(client, source);
  if (!ranges) return {whole, ExtentsOf(whole.spec(), whole.array_shape())};
  const Array part = ViewAsArray(whole, text);
  const ViewSpec& view = part.sized.view;
  const bool column = part.extents.size() == 1 && whole.spec().rows > 1;
  return {whole.Viewed(column ? view.Transposed() : view), part.extents};
}

}  // namespace gemm
