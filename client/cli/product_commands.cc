#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "client/cli/array.h"
#include "client/cli/command_support.h"
#include "client/src/product_call.h"
#include "common/type_rules.h"

namespace gemm {
namespace {

using Arrays = PerInput<std::optional<Array>>;

Arrays OpenArrays(const Client& client, const Arguments& arguments) {
  if (std::ranges::count(arguments.operands, "-") > 1) {
    Refuse("only one operand can come from standard input");
  }
  Arrays arrays;
  for (const Input input : kInputs) {
    if (!arguments.operands[input]) continue;
    OperandDefaults defaults{.text_type = arguments.options.compute_type, .seed = input + 1};
    // C and the bias are added to the sums, so with i8 they need not fit in i8.
    if (defaults.text_type && input > kB) defaults.text_type = SumType(*defaults.text_type);
    arrays[input] = OpenArray(client, *arguments.operands[input], defaults);
  }
  return arrays;
}

// As in numpy.matmul, a vector is a row on the left and a column on the right, and has no
// transpose. As C it takes the shape of the product.
void OrientVectors(Arrays& arrays, MultiplyOptions& options) {
  const auto is_vector = [&](Input input) {
    return arrays[input] && arrays[input]->extents.size() == 1;
  };
  if (is_vector(kA)) options.transpose_a = false;
  if (is_vector(kB)) options.transpose_b = true;
  if (is_vector(kB) && is_vector(kC)) arrays[kC]->sized.view = arrays[kC]->sized.view.Transposed();
}

// The operands' batch axes, broadcast as in NumPy. The daemon pairs matrices by their place in the
// batch, which is the same unless NumPy would repeat one operand along only some of the axes.
Extents BatchExtents(const Arrays& arrays, int64_t batch) {
  Extents reversed;
  for (const std::optional<Array>& array : arrays) {
    if (!array || array->extents.size() < 3) continue;
    const Extents own(array->extents.rbegin() + 2, array->extents.rend());
    reversed.resize(std::max(reversed.size(), own.size()), 1);
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] != 1) reversed[i] = reversed[i] == 1 || reversed[i] == own[i] ? own[i] : -1;
    }
  }
  int64_t rest = batch;
  for (const int64_t extent : reversed) {
    if (extent < 0 || (extent > 0 && rest % extent != 0)) {
      Refuse("the operands' batch axes differ; they must be equal, or all 1 to broadcast");
    }
    if (extent > 0) rest /= extent;
  }
  return {reversed.rbegin(), reversed.rend()};
}

// A product that has been read and checked.
struct Request {
  Request(const Client& client, const Arguments& arguments)
      : arrays(OpenArrays(client, arguments)), options(arguments.options) {
    OrientVectors(arrays, options);
    if (arrays[kC]) options.c = arrays[kC]->operand();
    if (arrays[kBias]) options.bias = arrays[kBias]->operand();
    result = ProductCall(a(), b(), options, std::nullopt).result();
    extents = BatchExtents(arrays, result.batch);
    if (arrays[kA]->extents.size() > 1) extents.push_back(result.rows);
    if (arrays[kB]->extents.size() > 1) extents.push_back(result.cols);
  }

  Operand a() const { return arrays[kA]->operand(); }
  Operand b() const { return arrays[kB]->operand(); }

  Arrays arrays;
  MultiplyOptions options;
  ViewSpec result;
  Extents extents;
};

// The gemmd beside this program, which was built with it; else the one on the PATH.
std::string DaemonProgram() {
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("gemmd");
  return !error && std::filesystem::exists(beside, error) ? beside.native() : "gemmd";
}

// A private daemon would have no stored operand, and would take a stored result with it.
bool NeedsLastingDaemon(const Arguments& arguments) {
  const auto is_stored = [](const auto& text) { return text && IsStored(*text); };
  return !arguments.output.name.empty() || std::ranges::any_of(arguments.operands, is_stored);
}

}  // namespace

ExitStatus RunMultiply(const Arguments& arguments) {
  CheckJsonHasStandardOutput(arguments);
  ClientOptions client_options = arguments.client;
  if (!NeedsLastingDaemon(arguments)) client_options.private_daemon = DaemonProgram();
  const Client client(client_options);
  Request request(client, arguments);
  ResultWriter writer(client, arguments.output, request.result);

  ServerInfo server = client.Info();  // Connects, so that the time below is the product's.
  Report report;
  request.options.report = &report;
  std::optional<Matrix> result;
  const auto start = std::chrono::steady_clock::now();
  if (arguments.output.name.empty()) {
    result = client.Multiply(request.a(), request.b(), request.options);
  } else {
    request.options.name = arguments.output.name;
    request.options.array_shape = request.extents;
    client.MultiplyAndKeep(request.a(), request.b(), request.options);
  }
  const std::chrono::nanoseconds total = std::chrono::steady_clock::now() - start;
  if (result) writer.Write(*result, request.extents);

  if (report.server != server.address) {
    server.backend = report.backend;
    server.backend_note.clear();
  }
  NoteResult(
      request.result, server,
      fmt::format(" in {:.1f} ms{}", std::chrono::duration<double, std::milli>(total).count(),
                  report.private_daemon ? ", with a private daemon" : ""));
  PrintIfJson(arguments, ProductRecord{{request.extents, request.result.type}, report, total});
  return kSuccess;
}

ExitStatus RunSubmit(const Arguments& arguments) {
  const Client client(arguments.client);
  Request request(client, arguments);
  request.options.array_shape = request.extents;
  const Job job = client.Submit(request.a(), request.b(), request.options);
  const std::string& id = job.id();  // Asking for it keeps the result when the handle goes.
  StandardOutput().Write((arguments.json ? ToJson(job.Status()) : EscapeWhole(id)) + "\n");
  return kSuccess;
}

}  // namespace gemm
