// `gemm-client put`: one matrix, rows below one, or all of a file's.
#include <algorithm>
#include <map>

#include "client/cli/array.h"
#include "client/cli/command_support.h"
#include "client/cli/quantised.h"
#include "client/cli/terminal.h"
#include "client/formats/convert.h"
#include "common/matrix/labels.h"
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
  OperandOptions options = arguments.reading.For(kA, arguments.operands, arguments.stored_type);
  options.read.or_all = ", or pass --all to store them all";
  Array array = OpenArray(client, text, options);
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

// Converts it first, if --dtype says so.
ArrayRecord Store(const Client& client, const Arguments& arguments, std::string_view text,
                  Loaded loaded, const std::string& name) {
  const ArrayRecord record{loaded.extents, arguments.stored_type.value_or(loaded.view.spec().type)};
  if (const View view = loaded.view; view.spec().type != record.type) {
    const ProgressBar bar("rounding");
    loaded = Loaded::Own(About(Quote(text), [&] { return ConvertMatrix(view, record.type); }));
  }
  const PutOptions options{.name = name, .array_shape = record.extents, .shared = arguments.shared};
  std::chrono::nanoseconds time{};
  Timed("sending", client, time, [&] { return client.Put(loaded.view, options); });
  PrintSummary(Summary(record, Cat("stored as @", name, " ", TransferText(loaded.view.spec(), time),
                                   client.PrivateAddress() ? ", with a private daemon" : "")));
  return record;
}

// "PREFIX.GROUP.NAME" for "/GROUP/NAME", with '_' for what a name cannot have.
std::string NameUnder(std::string prefix, std::string_view entry) {
  if (Trim(prefix.substr(prefix.size() - 1), "._-").size() == 1) prefix += '.';
  for (const char c : Trim(entry, "/")) {
    const char kept = IsValidName({&c, 1}) ? c : '_';
    prefix += c == '/' ? '.' : kept;
  }
  CheckName(prefix);
  return prefix;
}

// So that what can be known beforehand stores nothing.
void CheckEntries(const Arguments& arguments, const std::vector<Entry>& entries) {
  std::map<std::string, std::string> sources;
  for (const Entry& entry : entries) {
    if (!entry.is_readable()) continue;
    if (IsComplex(entry.type) && !IsComplex(arguments.stored_type.value_or(entry.type))) {
      Refuse(Quote(entry.name), " is complex, but --dtype is not");
    }
    const auto [other, is_new] =
        sources.emplace(NameUnder(arguments.output.name, entry.name), entry.name);
    if (is_new) continue;
    Refuse(Quote(other->second), " and ", Quote(entry.name), " would both be @", other->first,
           "; put them one by one");
  }
  if (sources.empty()) Refuse("it holds no matrix; gemm-client ls FILE lists what it holds");
}

// One at a time, so that no more than one is in memory.
FileRecord StoreAll(const Client& client, const Arguments& arguments, const MatrixSource& source) {
  FileRecord record{source.List()};
  CheckEntries(arguments, record.entries);
  int64_t count = 0;
  for (Entry& entry : record.entries) {
    if (!entry.is_readable()) {
      Say(Cat("skipped ", Quote(entry.name), ": ", entry.problem));
      continue;
    }
    const std::string name = NameUnder(arguments.output.name, entry.name);
    About(Cat("after storing ", count++, " of its matrices"), [&] {
      const Loaded loaded = About(Quote(entry.name), [&] { return source.Load(entry); });
      for (const std::string& note : loaded.notes) Say(Cat(Quote(entry.name), ": ", note));
      Array array = Array::Of(loaded);
      MultiplyOut(entry.name, array, arguments.stored_type);
      const ArrayRecord stored = Store(client, arguments, entry.name, array.Load(client), name);
      entry = {name, stored.extents, stored.type};
    });
  }
  return record;
}

ExitStatus PutAll(const Client& client, const Arguments& arguments) {
  const std::string& text = *arguments.operands[kA];
  if (IsStored(text) || SlicedText::Of(text).ranges) Refuse("--all takes a whole file");
  arguments.reading.Check(arguments.operands);
  FileRecord record;
  WithSource(text, arguments.reading.For(kA, arguments.operands, arguments.stored_type),
             [&](const MatrixSource& source) {
               if (!source.has_names()) Refuse("its matrix has no name; leave out --all");
               record = StoreAll(client, arguments, source);
             });
  PrintIfJson(arguments, record);
  return kSuccess;
}

}  // namespace

ExitStatus RunPut(const Arguments& arguments) {
  const Client client = ClientFor(arguments);
  if (arguments.append) return AppendRows(client, arguments);
  if (arguments.all) return PutAll(client, arguments);
  PrintIfJson(arguments, Store(client, arguments, *arguments.operands[kA], Load(client, arguments),
                               arguments.output.name));
  return kSuccess;
}

}  // namespace gemm
