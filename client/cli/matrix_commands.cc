#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "client/cli/array.h"
#include "client/cli/command_support.h"
#include "client/cli/terminal.h"
#include "common/base/all_pages.h"
#include "common/matrix/labels.h"

namespace gemm {
namespace {

// Brackets are no part of one, since "@w[0]" is a slice elsewhere.
bool IsPattern(std::string_view text) {
  return IsName(text) && text.find_first_of("*?") != std::string_view::npos &&
         text.find('[') == std::string_view::npos;
}

// Those that "@PATTERN" or "@OWNER/PATTERN" matches, as a shell matches files. In the second form,
// their names are qualified.
std::vector<MatrixInfo> Matching(const Client& client, PageRequest request, std::string_view text) {
  text.remove_prefix(1);
  const std::string_view owner = text.substr(0, text.rfind('/') + 1);
  const std::string pattern(text.substr(owner.size()));
  if (!owner.empty()) request.owner = owner.substr(0, owner.size() - 1);
  std::vector<MatrixInfo> matrices = AllPages(client, request, &Client::ListMatrices);
  std::erase_if(matrices, [&](const MatrixInfo& matrix) {
    return fnmatch(pattern.c_str(), matrix.name.c_str(), 0) != 0;
  });
  for (MatrixInfo& matrix : matrices) matrix.name.insert(0, owner);
  return matrices;
}

FileRecord ListFile(const Arguments& arguments) {
  const std::string& text = *arguments.operands[kA];
  if (!arguments.listing.owner.empty())
    Refuse("--owner is for stored matrices, and not for a file");
  if (IsValidName(text) && !FileName{text}.format() && access(text.c_str(), F_OK) != 0) {
    Refuse("there is no file ", Quote(text), "; for a stored matrix, write @", text);
  }
  arguments.reading.Check(arguments.operands);
  FileRecord record;
  WithSource(text, arguments.reading.For(kA, arguments.operands, std::nullopt),
             [&](const MatrixSource& source) { record.entries = source.List(); });
  return record;
}

// With names in place of each pattern that matches any, and none twice for that.
std::vector<std::string> Expand(const Client& client, const std::vector<std::string>& texts) {
  std::vector<std::string> all;
  std::set<std::string> seen(texts.begin(), texts.end());
  for (const std::string& text : texts) {
    const auto matrices = IsPattern(text) ? Matching(client, {}, text) : std::vector<MatrixInfo>();
    if (matrices.empty()) all.push_back(text);
    for (const MatrixInfo& matrix : matrices) {
      if (seen.insert("@" + matrix.name).second) all.push_back("@" + matrix.name);
    }
  }
  return all;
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
  const std::string text = arguments.operands[kA].value_or("@*");
  if (IsName(text)) {
    if (!IsPattern(text)) ParseQualifiedName(text);
    Print(arguments, Matching(ClientForStored(arguments), arguments.listing, text));
  } else {
    Print(arguments, ListFile(arguments));
  }
  return kSuccess;
}

ExitStatus RunRm(const Arguments& arguments) {
  for (const std::string& text : arguments.to_remove) {  // A wrong call removes nothing.
    if (text.starts_with(kHandlePrefix) || IsPattern(text)) continue;
    if (!IsStored(text)) Refuse(Quote(text), " is not @NAME or job:ID, nor handle:ID");
    IsName(text) ? ParseQualifiedName(text) : ParseJobId(text);
  }
  const Client client = ClientForStored(arguments);
  RemovalRecord removal;
  for (const std::string& text : Expand(client, arguments.to_remove)) {
    const bool removed = !IsPattern(text) && Remove(client, text);
    (removed ? removal.removed : removal.missing).push_back(text);
    if (!removed) Say("nothing is stored as " + Quote(text));
  }
  if (std::ranges::any_of(arguments.to_remove, IsPattern)) {
    for (const std::string& text : removal.removed)
      PrintSummary(Cat("removed ", EscapeWhole(text), "\n"));
  }
  PrintIfJson(arguments, removal);
  return removal.missing.empty() ? kSuccess : kWrongInput;
}

}  // namespace gemm
