#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/operand_text.h"
#include "client/cli/result_writer.h"
#include "client/src/product_call.h"
#include "common/text.h"
#include "common/type_rules.h"
#include "common/view_check.h"

namespace gemm {
namespace {

using Operands = PerInput<std::optional<Loaded>>;

Operands LoadOperands(const MultiplyArguments& arguments) {
  if (std::ranges::count(arguments.operands, "-") > 1) {
    Refuse("only one operand can come from standard input");
  }
  Operands operands;
  for (const Input input : kInputs) {
    if (!arguments.operands[input]) continue;
    OperandDefaults defaults{.text_type = arguments.options.compute_type, .seed = input + 1};
    // C and the bias are added to the sums, so with i8 they need not fit in i8.
    if (defaults.text_type && input > kB) defaults.text_type = SumType(*defaults.text_type);
    operands[input] = LoadOperand(*arguments.operands[input], defaults);
    for (const std::string& note : operands[input]->notes) {
      fmt::print(stderr, "gemm-client: {}: {}\n", Quote(*arguments.operands[input]), note);
    }
  }
  return operands;
}

// As in numpy.matmul, a vector is a row on the left and a column on the right, and has no
// transpose. As C it takes the shape of the product.
MultiplyOptions OrientVectors(Operands& operands, MultiplyOptions options) {
  const auto is_vector = [&](Input input) { return operands[input] && operands[input]->axes == 1; };
  if (is_vector(kA)) options.transpose_a = false;
  if (is_vector(kB)) options.transpose_b = true;
  if (is_vector(kB) && is_vector(kC)) operands[kC]->view = operands[kC]->view.Transposed();
  if (operands[kC]) options.c = operands[kC]->view;
  if (operands[kBias]) options.bias = operands[kBias]->view;
  return options;
}

std::vector<int64_t> NumpyShape(const Operands& operands, const ViewSpec& result) {
  std::vector<int64_t> shape;
  if (std::ranges::any_of(operands, [](const auto& one) { return one && one->axes == 3; })) {
    shape.push_back(result.batch);
  }
  if (operands[kA]->axes > 1) shape.push_back(result.rows);
  if (operands[kB]->axes > 1) shape.push_back(result.cols);
  return shape;
}

// The gemmd beside this program, which was built with it; else the one on the PATH.
std::string DaemonProgram() {
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("gemmd");
  return !error && std::filesystem::exists(beside, error) ? beside.native() : "gemmd";
}

double Seconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

void RunMultiply(const GlobalArguments& global, const MultiplyArguments& arguments) {
  if (global.json && !arguments.output) Refuse("--json needs -o, since the result is not JSON");
  const Client client({.server = global.server, .private_daemon = DaemonProgram()});
  Operands operands = LoadOperands(arguments);
  MultiplyOptions options = OrientVectors(operands, arguments.options);
  const View& a = operands[kA]->view;
  const View& b = operands[kB]->view;
  const ViewSpec spec = ProductCall(a, b, options, std::nullopt).result();
  ResultWriter writer(arguments.output, spec);

  const ServerInfo server = client.Info();  // Connects, so that the time below is the product's.
  Report report;
  options.report = &report;
  const auto start = std::chrono::steady_clock::now();
  const Matrix result = client.Multiply(a, b, options);
  const double seconds = Seconds(std::chrono::steady_clock::now() - start);
  const std::vector<int64_t> shape = NumpyShape(operands, spec);
  writer.Write(result, shape);

  fmt::print(stderr, "{} {} on {} in {:.1f} ms{}{}\n",
             ToText(Shape{spec.batch, spec.rows, spec.cols}), Name(spec.type), report.backend,
             seconds * 1e3, report.private_daemon ? ", with a private daemon" : "",
             server.backend_note.empty() ? "" : Cat(" (", Escape(server.backend_note), ")"));
  if (!global.json) return;
  const nlohmann::ordered_json record = {
      {"shape", shape},
      {"dtype", Name(spec.type)},
      {"backend", report.backend},
      {"transport", report.transport == Transport::kInline ? "inline" : "stream"},
      {"seconds",
       {{"total", seconds},
        {"queued", Seconds(report.timings.queued)},
        {"uploading", Seconds(report.timings.uploading)},
        {"computing", Seconds(report.timings.computing)},
        {"downloading", Seconds(report.timings.downloading)}}}};
  StandardOutput().Write(record.dump() + "\n");
}

}  // namespace gemm
