#include <filesystem>
#include <utility>

#include "client/cli/command_support.h"
#include "client/cli/product_operands.h"
#include "common/matrix/view_check.h"
#include "common/ops/search.h"

namespace gemm {
namespace {

bool IsSamePlace(const Destination& one, const Destination& other) {
  if (one.discards || other.discards) return false;
  if (!one.path || !other.path) return one.path == other.path && one.name == other.name;
  const auto resolved = [](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(FileName::Parse(path).path));
  };
  return resolved(*one.path) == resolved(*other.path);
}

// The operands are those of the queries times the corpus transposed.
Arrays OpenSearchArrays(const Client& client, Arguments arguments) {
  arguments.options.transpose_b = true;
  Arrays arrays = OpenArrays(client, arguments);
  for (const Input input : {kA, kB}) {
    const std::string& text = arguments.operands[input].value();
    Array& array = arrays[input].value();
    if (array.extents.size() > 2 || (input == kB && array.extents.size() < 2)) {
      Refuse(Quote(text), " has ", array.extents.size(),
             array.extents.size() == 1 ? " axis" : " axes",
             ", but must be a matrix with one vector in each row");
    }
    if (const auto type = arguments.options.compute_type) ConvertArray(text, array, *type);
  }
  return arrays;
}

}  // namespace

ExitStatus RunNearest(const Arguments& arguments) {
  const std::optional<Destination>& scores = arguments.scores;
  if (scores && IsSamePlace(*scores, arguments.output)) {
    Refuse("the indices and the scores would go to the same place; give -o and --scores one each");
  }
  const Client client = ClientFor(arguments);
  const Arrays arrays = OpenSearchArrays(client, arguments);
  const Array& queries = arrays[kA].value();
  const Array& corpus = arrays[kB].value();
  ProductRecord record{};
  NearestOptions options{arguments.metric, arguments.options.scale_a,  arguments.options.scale_b,
                         &record.report,   arguments.options.priority, arguments.options.timeout};
  std::array<std::optional<SizedView>, kScores> views = {queries.sized, corpus.sized};
  for (const size_t side : {kQueries, kCorpus}) {
    const std::optional<Array>& scale = arrays[kScaleA + side];
    if (!scale) continue;
    (side == kQueries ? options.scale_a : options.scale_b) = scale->operand();
    views.at(kQueryScale + side) = scale->sized;
  }
  const Search search = Canonicalize(
      {arguments.k, options.metric, {NumberIn(options.scale_a), NumberIn(options.scale_b)}}, views);

  Extents extents = queries.extents;
  extents.back() = search.k;
  const auto writer_for = [&](const Destination& destination, size_t output) {
    const ViewSpec spec{search.view(output).type, search.rows(output), search.k};
    return ResultWriter(client, destination, spec, extents);
  };
  ResultWriter indices_writer = writer_for(arguments.output, kIndices);
  ResultWriter scores_writer = writer_for(scores.value_or(Destination()), kScores);

  const ServerInfo server = client.Info();  // Connects, so that the time below is the search's.
  record.result = {extents, ElementType::kI64};
  record.operations = 2 * static_cast<double>(search.view(kCorpus).shape.elements()) *
                      static_cast<double>(search.rows(kQueries));
  const Neighbours found = Timed("searching", client, record.total, [&] {
    return client.Nearest(queries.operand(), corpus.operand(), search.k, options);
  });

  // With --json, what has no place of its own is one of the record's keys.
  std::vector<std::pair<std::string_view, View>> in_record;
  const auto deliver = [&](const Destination& destination, ResultWriter& writer,
                           std::string_view key, const Matrix& matrix) {
    if (arguments.json && destination.is_standard_output()) {
      in_record.emplace_back(key, matrix.view());
    } else {
      writer.Write(matrix);
    }
  };
  deliver(arguments.output, indices_writer, "values", found.indices);
  if (scores || !in_record.empty()) {
    deliver(scores.value_or(Destination()), scores_writer, "scores", found.scores);
  }
  if (arguments.json) PrintWithValues(ToJson(record), in_record, extents);
  PrintSummary(Summary(record, server));
  return kSuccess;
}

}  // namespace gemm
