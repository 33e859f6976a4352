#include <CLI/CLI.hpp>

#include <string>

#include "client/cli/commands.h"
#include "client/formats/number.h"
#include "common/command_line.h"
#include "common/text.h"

namespace gemm {
namespace {

constexpr const char* kMultiplyFooter = R"(An operand is one of:
  F.npy  F.csv  F.tsv  F.txt     a file; - is standard input
  F.bin:f32:3x4[:col]            raw bytes, with their type, shape and layout
  "[1 2; 3 4]"                   a literal
  random:512x512[:TYPE[:SEED]]   random numbers, f32 by default
A file may end in a slice, such as F.npy[0:8,8:16].

TYPE is f64, f32, f16, bf16, f8e4m3, f8e5m2, c128, c64, i8, i32 or i64.

Examples:
  gemm-client multiply "[1 2; 3 4]" "[5; 6]"
  gemm-client multiply x.npy w.npy --trans-b --bias b.npy -o y.npy)";

Activation ParseActivation(const std::string& text) {
  if (text == "relu") return Activation::kRelu;
  if (text == "gelu") return Activation::kGelu;
  Refuse(Quote(text), " is not relu or gelu");
}

CLI::App* AddMultiply(CLI::App& app, MultiplyArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("multiply", "Compute activation(alpha A B + beta C + bias)");
  command.footer(kMultiplyFooter);
  MultiplyOptions& options = arguments.options;
  const auto add = [&](const std::string& flag, const std::string& kind, auto& target, auto parse,
                       const std::string& help) {
    return AddParsed(command, flag, target, parse, help)->type_name(kind);
  };
  const auto as_is = [](const std::string& text) { return text; };
  add("A", "OPERAND", arguments.operands[kA], as_is, "The left factor")->required();
  add("B", "OPERAND", arguments.operands[kB], as_is, "The right factor")->required();
  add("-o,--output", "FILE", arguments.output, as_is, ".npy, .csv, .tsv, .txt or .bin");
  add("--c", "OPERAND", arguments.operands[kC], as_is, "A matrix to add");
  add("--alpha", "NUMBER", options.alpha, ParseScalar, "Scales A B; default: 1");
  add("--beta", "NUMBER", options.beta, ParseScalar, "Scales C; default: 1")->needs("--c");
  command.add_flag("--trans-a", options.transpose_a, "Transpose A");
  command.add_flag("--trans-b", options.transpose_b, "Transpose B");
  command.add_flag("--conj-a", options.conjugate_a, "Conjugate A");
  command.add_flag("--conj-b", options.conjugate_b, "Conjugate B");
  add("--dtype", "TYPE", options.compute_type, ParseElementType, "Compute in it; read text as it");
  add("--out-dtype", "TYPE", options.result_type, ParseElementType, "The result's type");
  command.add_flag("--tf32", options.tf32, "Allow f32 to be rounded to TF32, for speed");
  add("--bias", "OPERAND", arguments.operands[kBias], as_is, "One value to add to each column");
  add("--activation", "NAME", options.activation, ParseActivation, "relu or gelu");
  return &command;
}

int Main(int argc, const char* const* argv) {
  GlobalArguments global;
  MultiplyArguments product;
  CLI::App app("Multiplies matrices through gemmd.", "gemm-client");
  app.set_version_flag("--version", "gemm-client " GEMM_VERSION);
  app.require_subcommand(0, 1);
  app.fallthrough();
  const auto not_empty = [](const std::string& text) {
    if (text.empty()) Refuse("the address is empty");
    return text;
  };
  AddParsed(app, "--server", global.server, not_empty,
            "unix:PATH or HOST:PORT; default: GEMM_SERVER")
      ->type_name("ADDR");
  app.add_flag("--json", global.json, "Print one JSON object");
  const CLI::App* multiply = AddMultiply(app, product);
  const CLI::App* info = app.add_subcommand("info", "Show the daemon's devices, memory and limits");
  const CLI::App* health = app.add_subcommand("health", "Exit with 0 if the daemon is serving");

  if (!ParseCommandLine(app, argc, argv)) return 0;
  if (app.get_subcommands().empty()) Refuse("name a subcommand: multiply, info or health");
  if (multiply->parsed()) RunMultiply(global, product);
  if (info->parsed()) RunInfo(global);
  return health->parsed() && !RunHealth(global) ? 1 : 0;
}

}  // namespace
}  // namespace gemm

int main(int argc, char** argv) {
  try {
    return gemm::Main(argc, argv);
  } catch (const std::exception&) {
    return gemm::ReportFailure("gemm-client");
  }
}
