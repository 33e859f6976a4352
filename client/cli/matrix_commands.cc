#include <fmt/format.h>

#include "client/cli/array.h"
#include "client/cli/command_support.h"
#include "client/formats/convert.h"

namespace gemm {
namespace {

// The elements of an operand, in this process.
std::pair<Loaded, Extents> Load(const Client& client, const std::string& text,
                                std::optional<ElementType> text_type) {
  if (IsStored(text)) {
    const Selection selection = SelectStored(client, text);
    return {Loaded::Own(client.Get(selection.matrix)), selection.extents};
  }
  const Array array = OpenArray(client, text, {.text_type = text_type, .seed = kA + 1});
  return {std::get<Loaded>(array.source), array.extents};
}

// False if there was nothing to remove.
bool Remove(const Client& client, const std::string& text) {
  if (IsName(text)) return client.Delete(ParseQualifiedName(text));
  try {
    return client.FindJob(ParseJobId(text)).DeleteResult();
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    if (code != ErrorCode::kNotFound && code != ErrorCode::kExpired &&
        code != ErrorCode::kServerRestarted) {
      throw;
    }
    return false;
  }
}

}  // namespace

ExitStatus RunPut(const Arguments& arguments) {
  const Client client(arguments.client);
  const std::string& text = *arguments.operands[kA];
  auto [loaded, extents] = Load(client, text, arguments.stored_type);
  const ElementType type = arguments.stored_type.value_or(loaded.view.spec().type);
  if (const View view = loaded.view; view.spec().type != type) {
    loaded = Loaded::Own(About(Quote(text), [&] { return ConvertMatrix(view, type); }));
  }
  client.Put(loaded.view,
             {.name = arguments.output.name, .array_shape = extents, .shared = arguments.shared});
  PrintIfJson(arguments, ArrayRecord{extents, type});
  return kSuccess;
}

ExitStatus RunGet(const Arguments& arguments) {
  CheckJsonHasStandardOutput(arguments);
  const std::string& text = *arguments.operands[kA];
  if (!IsJob(text)) ParseQualifiedName(SlicedText::Of(text).source);
  const Client client(arguments.client);
  const auto [matrix, extents] = SelectStored(client, text);
  ResultWriter writer(client, arguments.output, matrix.spec());
  writer.Write(client.Get(matrix), extents);
  PrintIfJson(arguments, ArrayRecord{extents, matrix.spec().type});
  return kSuccess;
}

ExitStatus RunLs(const Arguments& arguments) {
  Print(arguments, AllPages(Client(arguments.client), &Client::ListMatrices));
  return kSuccess;
}

ExitStatus RunRm(const Arguments& arguments) {
  for (const std::string& text : arguments.to_remove) {  // A wrong call removes nothing.
    if (!IsStored(text)) Refuse(Quote(text), " is not @NAME or job:ID");
    IsName(text) ? ParseQualifiedName(text) : ParseJobId(text);
  }
  const Client client(arguments.client);
  RemovalRecord removal;
  for (const std::string& text : arguments.to_remove) {
    const bool removed = Remove(client, text);
    (removed ? removal.removed : removal.missing).push_back(text);
    if (!removed) fmt::print(stderr, "gemm-client: nothing is stored as {}\n", Quote(text));
  }
  PrintIfJson(arguments, removal);
  return removal.missing.empty() ? kSuccess : kWrongInput;
}

}  // namespace gemm
