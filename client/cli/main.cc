#include <CLI/CLI.hpp>

#include <cstdlib>
#include <string>

#include "client/cli/array.h"
#include "client/cli/commands.h"
#include "client/cli/host_blas.h"
#include "client/formats/number.h"
#include "common/command_line.h"
#include "common/labels.h"
#include "common/text.h"

namespace gemm {
namespace {

constexpr const char* kOperandHelp = R"(An operand is one of:
  F.npy  F.csv  F.tsv  F.txt     a file; - is standard input
  F.bin:f32:3x4[:col]            raw bytes, with their type, shape and layout
  "[1 2; 3 4]"                   a literal
  random:512x512[:TYPE[:SEED]]   random numbers, f32 by default
  @NAME                          a stored matrix
  @OWNER/NAME                    one that another caller has shared
  job:ID                         a job's result, even before it is there
A file, a name or a job may end in a slice, such as F.npy[0:8,8:16].

TYPE is f64, f32, f16, bf16, f8e4m3, f8e5m2, c128, c64, i8, i32 or i64.)";

constexpr const char* kExamples = R"(Examples:
  gemm-client multiply "[1 2; 3 4]" "[5; 6]"
  gemm-client multiply x.npy w.npy --trans-b --bias b.npy -o y.npy
  gemm-client put w.npy @w
  id=$(gemm-client submit x.npy @w)
  gemm-client wait $id -o y.npy)";

std::string AsIs(const std::string& text) { return text; }

std::string NotEmpty(const std::string& text) {
  if (text.empty()) Refuse("it is empty");
  return text;
}

std::string ParseRequestId(const std::string& text) {
  CheckRequestId(text);
  return NotEmpty(text);
}

Activation ParseActivation(const std::string& text) {
  if (text == "relu") return Activation::kRelu;
  if (text == "gelu") return Activation::kGelu;
  Refuse(Quote(text), " is not relu or gelu");
}

Priority ParsePriority(const std::string& text) {
  for (const Priority priority : {Priority::kLow, Priority::kNormal, Priority::kHigh}) {
    if (text == Name(priority)) return priority;
  }
  Refuse(Quote(text), " is not low, normal or high");
}

ElementType ParseBlasType(const std::string& text) {
  const ElementType type = ParseElementType(text);
  HostBlas::RoutineFor(type);
  return type;
}

int64_t ParseMaxSize(const std::string& text) {
  constexpr int64_t kMost = 32768;
  const int64_t size = ParseInteger(text);
  if (size < 1 || size > kMost) Refuse(size, " must lie between 1 and ", kMost);
  return size;
}

template <class Target, class Parse>
CLI::Option* Add(CLI::App& command, const std::string& flag, const std::string& kind,
                 Target& target, Parse parse, const std::string& help) {
  return AddParsed(command, flag, target, parse, help)->type_name(kind);
}

void AddOutput(CLI::App& command, Arguments& arguments) {
  Add(command, "-o,--output", "OUT", arguments.output, Destination::Parse,
      "A .npy, .csv, .tsv, .txt or .bin file, or @NAME");
}

void AddJob(CLI::App& command, Arguments& arguments) {
  Add(command, "JOB", "ID", arguments.job, ParseJobId, "As submit printed it")->required();
}

void AddProduct(CLI::App& command, Arguments& arguments) {
  command.footer(kOperandHelp);
  auto& operands = arguments.operands;
  MultiplyOptions& options = arguments.options;
  const auto add = [&](const std::string& flag, const std::string& kind, auto& target, auto parse,
                       const std::string& help) {
    return Add(command, flag, kind, target, parse, help);
  };
  add("A", "OPERAND", operands[kA], AsIs, "The left factor")->required();
  add("B", "OPERAND", operands[kB], AsIs, "The right factor")->required();
  add("--c", "OPERAND", operands[kC], AsIs, "A matrix to add");
  add("--alpha", "NUMBER", options.alpha, ParseScalar, "Scales A B; default: 1");
  add("--beta", "NUMBER", options.beta, ParseScalar, "Scales C; default: 1")->needs("--c");
  command.add_flag("--trans-a", options.transpose_a, "Transpose A");
  command.add_flag("--trans-b", options.transpose_b, "Transpose B");
  command.add_flag("--conj-a", options.conjugate_a, "Conjugate A");
  command.add_flag("--conj-b", options.conjugate_b, "Conjugate B");
  add("--dtype", "TYPE", options.compute_type, ParseElementType, "Compute in it; read text as it");
  add("--out-dtype", "TYPE", options.result_type, ParseElementType, "The result's type");
  command.add_flag("--tf32", options.tf32, "Allow f32 to be rounded to TF32, for speed");
  add("--bias", "OPERAND", operands[kBias], AsIs, "One value to add to each column");
  add("--activation", "NAME", options.activation, ParseActivation, "relu or gelu");
  add("--priority", "NAME", options.priority, ParsePriority, "low, normal or high");
  add("--timeout", "TIME", options.timeout, ParseDuration, "The job's deadline, such as 30s");
  command.add_flag("--reproducible", options.reproducible, "Give the same bits each time");
}

// Adds the subcommands. The one that is named sets `chosen`.
void AddCommands(CLI::App& app, Arguments& arguments, Command& chosen) {
  const auto add = [&](const std::string& name, Command run, const std::string& help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&chosen, run] { chosen = run; });
  };
  CLI::App& multiply =
      add("multiply", RunMultiply, "Compute activation(alpha A B + beta C + bias)");
  AddOutput(multiply, arguments);
  AddProduct(multiply, arguments);

  CLI::App& submit = add("submit", RunSubmit, "Start a product as a job, and print its id");
  Add(submit, "-o,--output", "@NAME", arguments.options.name, ParseName, "A name for the result");
  Add(submit, "--request-id", "ID", arguments.options.request_id, ParseRequestId,
      "Repeating it gives the same job");
  AddProduct(submit, arguments);

  CLI::App& wait = add("wait", RunWait, "Wait for a job, and fetch its result");
  AddJob(wait, arguments);
  AddOutput(wait, arguments);
  Add(wait, "--for", "TIME", arguments.wait_for, ParseDuration,
      "Exit with 3 after this long, such as 30s; the job goes on");

  AddJob(add("status", RunStatus, "Show a job's state and timings"), arguments);
  AddJob(add("cancel", RunCancel, "Cancel a job, and print its final state"), arguments);
  add("jobs", RunJobs, "List your jobs");

  CLI::App& put = add("put", RunPut, "Store a matrix under a name");
  put.footer(kOperandHelp);
  Add(put, "A", "OPERAND", arguments.operands[kA], AsIs, "The matrix")->required();
  Add(put, "NAME", "@NAME", arguments.output.name, ParseName, "Its name")->required();
  Add(put, "--dtype", "TYPE", arguments.stored_type, ParseElementType, "Convert to it");
  put.add_flag("--shared", arguments.shared, "Let every caller read it, as @OWNER/NAME");

  CLI::App& get = add("get", RunGet, "Fetch a stored matrix");
  Add(get, "NAME", "@NAME", arguments.operands[kA], AsIs, "Or job:ID; it may end in a slice")
      ->required();
  AddOutput(get, arguments);

  add("ls", RunLs, "List your stored matrices");
  CLI::App& rm = add("rm", RunRm, "Delete stored matrices, or the results of jobs");
  rm.add_option("NAME", arguments.to_remove, "@NAME or job:ID")->type_name("")->required();

  add("info", RunInfo, "Show the daemon's devices, memory and limits");
  add("health", RunHealth, "Exit with 0 if the daemon is serving");

  CLI::App& bench = add("bench", RunBench, "Time the server against this CPU, by size");
  BenchOptions& options = arguments.bench;
  Add(bench, "--dtype", "TYPE", options.type, ParseBlasType, "f32 (the default), f64, c64 or c128");
  Add(bench, "--max-size", "N", options.max_size, ParseMaxSize, "The largest n; default: 4096");
  Add(bench, "--timeout", "TIME", arguments.options.timeout, ParseDuration,
      "For each product; default: 30s");
  Add(bench, "--blas", "LIBRARY", options.blas, NotEmpty,
      Cat("This CPU's BLAS; default: ", HostBlas::kDefaultLibrary));
}

int Main(int argc, const char* const* argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);  // Our messages say what gRPC would, in plainer words.
  Arguments arguments;
  Command chosen = nullptr;
  CLI::App app("Multiplies matrices through gemmd.", "gemm-client");
  app.set_version_flag("--version", "gemm-client " GEMM_VERSION);
  app.require_subcommand(0, 1);
  app.fallthrough();
  ClientOptions& client = arguments.client;
  Add(app, "--server", "ADDR[,ADDR]", client.server, NotEmpty,
      "unix:PATH or HOST:PORT; default: GEMM_SERVER");
  Add(app, "--tls-ca", "FILE", client.tls_ca, NotEmpty,
      "Use TLS, and trust these authorities; default: GEMM_TLS_CA");
  Add(app, "--tls-cert", "FILE", client.tls_cert, NotEmpty,
      "Your certificate; default: GEMM_TLS_CERT");
  Add(app, "--tls-key", "FILE", client.tls_key, NotEmpty, "Its key; default: GEMM_TLS_KEY");
  Add(app, "--token-file", "FILE", client.token_file, NotEmpty,
      "Holds your token; default: GEMM_TOKEN_FILE");
  Add(app, "--retry-for", "TIME", client.retry_for, ParseDuration,
      "How long to try again if the daemon is overloaded or lost; default: 30s");
  app.add_flag("--json", arguments.json, "Print one JSON object");
  AddCommands(app, arguments, chosen);
  app.footer(kExamples);  // Last, since subcommands would inherit it.

  if (!ParseCommandLine(app, argc, argv)) return kSuccess;
  if (chosen == nullptr) Refuse("name a subcommand, such as multiply; see --help");
  return chosen(arguments);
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
