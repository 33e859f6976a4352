#include "client/cli/array.h"
#include "client/cli/command_support.h"
#include "client/cli/quantised.h"
#include "client/cli/terminal.h"
#include "client/formats/convert.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// The elements of an operand, in this process.
Loaded Load(const Client& client, const Arguments& arguments) {
  const std::string& text = *arguments.operands[kA];
  arguments.reading.Check(arguments.operands);
  if (IsStored(text)) {
    const Selection selection = SelectStored(client, text);
    const ProgressBar bar("fetching", &client);
    return Loaded::Own(client.Get(selection.matrix), selection.extents);
  }
  Array array =
      OpenArray(client, text, arguments.reading.For(kA, arguments.operands, arguments.stored_type));
  MultiplyOut(text, array, arguments.stored_type);  // Stored matrices carry no scales.
  return array.Load(client);
}

// The new rows, with the type of the matrix that they go below.
Array OpenRows(const Client& client, const Arguments& arguments, const StoredMatrix& old) {
  const std::string& text = *arguments.operands[kA];
  const ElementType type = old.spec().type;
  const std::string name = "@" + arguments.output.name;
  if (arguments.stored_type.value_or(type) != type) {
    Refuse(name, " is ", type, ", so --dtype must be that");
  }
  arguments.reading.Check(arguments.operands);
  Array rows = OpenArray(client, text, arguments.reading.For(kA, arguments.operands, type));
  MultiplyOut(text, rows, arguments.stored_type);
  ViewSpec& view = rows.sized.view;
  if (!arguments.stored_type && !rows.is_stored() && !Holds(type, view.type)) {
    Refuse(Quote(text), " is ", view.type, ", but ", name, " is ", type, "; pass --dtype ", type,
           " to convert the rows");
  }
  ConvertArray(text, rows, type);
  if (old.array_shape() && old.array_shape()->size() == 1 && view.rows == 1) {
    view = view.Transposed();
  }
  return rows;
}

ExitStatus AppendRows(const Client& client, const Arguments& arguments) {
  const std::string& name = arguments.output.name;
  const Array rows = OpenRows(client, arguments, client.Find(name));
  std::chrono::nanoseconds time{};
  const StoredMatrix grown =
      Timed("sending", client, time, [&] { return client.Append(name, rows.operand()); });
  const ArrayRecord record{ExtentsOf(grown.spec(), grown.array_shape()), grown.spec().type};
  PrintIfJson(arguments, record);
  const int64_t added = rows.sized.view.rows;
  PrintSummary(Summary(record, Cat("stored as @", name, " with ", added, " more row",
                                   added == 1 ? "" : "s", ", in ", FormatDuration(time))));
  return kSuccess;
}

// False if there was nothing to remove.
bool Remove(const Client& client, const std::string& text) {
  if (text.starts_with(kHandlePrefix))
    return client.DeleteHandle(text.substr(kHandlePrefix.size()));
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
  const Client client = ClientFor(arguments);
  if (arguments.append) return AppendRows(client, arguments);
  const std::string& text = *arguments.operands[kA];
  Loaded loaded = Load(client, arguments);
  const ArrayRecord record{loaded.extents, arguments.stored_type.value_or(loaded.view.spec().type)};
  if (const View view = loaded.view; view.spec().type != record.type) {
    const ProgressBar bar("rounding");
    loaded = Loaded::Own(About(Quote(text), [&] { return ConvertMatrix(view, record.type); }));
  }
  const PutOptions options{
      .name = arguments.output.name, .array_shape = record.extents, .shared = arguments.shared};
  std::chrono::nanoseconds time{};
  Timed("sending", client, time, [&] { return client.Put(loaded.view, options); });
  PrintIfJson(arguments, record);
  PrintSummary(
      Summary(record, Cat("stored as @", options.name, " ", TransferText(loaded.view.spec(), time),
                          client.PrivateAddress() ? ", with a private daemon" : "")));
  return kSuccess;
}

ExitStatus RunGet(const Arguments& arguments) {
  const std::string& text = *arguments.operands[kA];
  if (!IsJob(text)) ParseQualifiedName(SlicedText::Of(text).source);
  const Client client = ClientFor(arguments);
  const Selection selection = SelectStored(client, text);
  const ViewSpec& spec = selection.matrix.spec();
  ResultWriter writer(client, arguments.output, spec, selection.extents);
  std::chrono::nanoseconds time{};
  const Matrix matrix =
      Timed("fetching", client, time, [&] { return client.Get(selection.matrix); });
  const ArrayRecord record{selection.extents, spec.type};
  Deliver(arguments, writer, matrix, record);
  PrintSummary(Summary(record, "fetched " + TransferText(spec, time)));
  return kSuccess;
}

ExitStatus RunLs(const Arguments& arguments) {
  Print(arguments, AllPages(ClientFor(arguments), arguments.listing, &Client::ListMatrices));
  return kSuccess;
}

ExitStatus RunRm(const Arguments& arguments) {
  for (const std::string& text : arguments.to_remove) {  // A wrong call removes nothing.
    if (text.starts_with(kHandlePrefix)) continue;
    if (!IsStored(text)) Refuse(Quote(text), " is not @NAME or job:ID, nor handle:ID");
    IsName(text) ? ParseQualifiedName(text) : ParseJobId(text);
  }
  const Client client = ClientFor(arguments);
  RemovalRecord removal;
  for (const std::string& text : arguments.to_remove) {
    const bool removed = Remove(client, text);
    (removed ? removal.removed : removal.missing).push_back(text);
    if (!removed) Say("nothing is stored as " + Quote(text));
  }
  PrintIfJson(arguments, removal);
  return removal.missing.empty() ? kSuccess : kWrongInput;
}

}  // namespace gemm
