#include "client/cli/grammar.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <span>

#include "client/cli/array.h"
#include "client/cli/host_blas.h"
#include "client/cli/records.h"
#include "client/formats/number.h"
#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/ops/search.h"
#include "common/os/command_line.h"

namespace gemm {
namespace {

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
  const auto* name = std::find(kActivationNames.begin() + 1, kActivationNames.end(), text);
  if (name == kActivationNames.end()) Refuse(Quote(text), " is not relu, gelu, gelu_erf or silu");
  return static_cast<Activation>(name - kActivationNames.begin());
}

Metric ParseMetric(const std::string& text) {
  const auto* name = std::ranges::find(kMetricNames, text);
  if (name == kMetricNames.end()) Refuse(Quote(text), " is not dot, cosine or l2");
  return static_cast<Metric>(name - kMetricNames.begin());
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
      "@NAME, or a .npy, .npz, .mat, .mtx, .safetensors, .csv, .tsv, .txt or .bin file, perhaps "
      "with .gz; default: standard output");
}

void AddJob(CLI::App& command, Arguments& arguments) {
  Add(command, "JOB", "ID", arguments.job, ParseJobId, "The id that submit printed")->required();
}

void AddReadFlags(CLI::App& command, ReadFlags& flags) {
  const std::string group =
      "Reading files (a=, b=, c=, bias=, scale-a= or scale-b= picks one table)";
  const auto add = [&](const std::string& flag, const std::string& kind,
                       void (ReadFlags::*set)(std::string_view), const std::string& help) {
    const auto take = [flag, set, &flags](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) About(flag, [&] { (flags.*set)(text); });
    };
    command.add_option_function<std::vector<std::string>>(flag, take, help)
        ->type_name(kind)
        ->allow_extra_args(false)
        ->group(group);
  };
  add("--separator", "comma|semicolon|tab|space", &ReadFlags::SetSeparator,
      "What parts a table's fields");
  add("--decimal", "point|comma", &ReadFlags::SetDecimal, "Its decimal mark");
  add("--skip-lines", "N", &ReadFlags::SetSkipLines, "How many lines stand above its data");
  add("--row-names", "yes|no|N", &ReadFlags::SetRowNames,
      "Whether its first column is to be skipped, or its first N");
  add("--comments", "yes|no", &ReadFlags::SetComments, "Whether # and % begin comments in it");
  add("--max-dense", "SIZE", &ReadFlags::SetMaxDense,
      "The most that a sparse matrix may take as a dense one; default: 8GiB");
  add("--max-unpacked", "SIZE", &ReadFlags::SetMaxUnpacked,
      "The most that compressed data may unpack to; default: 1GiB, or 20 times the file");
  command
      .add_flag_callback(
          "--unscaled", [&flags] { flags.SetUnscaled(true); },
          "Use a quantised tensor's stored values, without its scale")
      ->group(group);
}

// Sets `number` if the scale is one, and otherwise `operand`.
void AddScale(CLI::App& command, const std::string& flag, std::optional<std::string>& operand,
              std::optional<Scale>& number, const std::string& help) {
  const auto parse = [&number](const std::string& text) -> std::optional<std::string> {
    if (!IsNumber(NotEmpty(text))) return text;
    number = ParseScalar(text);
    return std::nullopt;
  };
  Add(command, flag, "OPERAND", operand, parse, help);
}

void AddUrgency(CLI::App& command, MultiplyOptions& options) {
  Add(command, "--priority", "low|normal|high", options.priority, ParsePriority,
      "Its place in the queue; default: normal");
  Add(command, "--timeout", "TIME", options.timeout, ParseDuration,
      "The job's deadline, such as 30s");
}

void AddProduct(CLI::App& command, Arguments& arguments) {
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
  AddScale(command, "--scale-a", operands[kScaleA], options.scale_a,
           "A number, or a vector with one for each row of A B; replaces A's own scale");
  AddScale(command, "--scale-b", operands[kScaleB], options.scale_b,
           "Likewise for B, with one for each column");
  add("--bias", "OPERAND", operands[kBias], AsIs, "A vector to add to each row");
  add("--activation", "relu|gelu|gelu_erf|silu", options.activation, ParseActivation,
      "Applied last; gelu is the tanh form");
  add("--dtype", "TYPE", options.compute_type, ParseElementType,
      "Compute in this type, and read text as it");
  add("--out-dtype", "TYPE", options.result_type, ParseElementType, "The result's type");
  command.add_flag("--tf32", options.tf32, "Allow f32 to be rounded to TF32, for speed");
  AddUrgency(command, options);
  command.add_flag("--reproducible", options.reproducible, "Give the same bits each time");
  command.add_flag("--verify", arguments.verify,
                   "Wait for the result and check it here; exit with 1 if it is wrong");
  AddReadFlags(command, arguments.reading);
}

void AddSearch(CLI::App& command, Arguments& arguments) {
  auto& operands = arguments.operands;
  MultiplyOptions& options = arguments.options;
  Add(command, "QUERIES", "OPERAND", operands[kA], AsIs, "A vector, or one in each row")
      ->required();
  Add(command, "CORPUS", "OPERAND", operands[kB], AsIs, "One vector in each row")->required();
  Add(command, "-k,--count", "K", arguments.k, ParseInteger, "How many rows to find for each query")
      ->required();
  Add(command, "--metric", "dot|cosine|l2", arguments.metric, ParseMetric,
      "l2 is the squared distance; default: dot");
  Add(command, "-o,--output", "OUT", arguments.output, Destination::Parse,
      "For the indices, which count from 0: a file or @NAME; default: standard output");
  Add(command, "--scores", "OUT", arguments.scores, Destination::Parse, "Likewise for the scores");
  AddScale(command, "--scale-a", operands[kScaleA], options.scale_a,
           "A number, or a vector with one for each query; replaces the queries' own scale");
  AddScale(command, "--scale-b", operands[kScaleB], options.scale_b,
           "Likewise for the rows of the corpus");
  Add(command, "--dtype", "TYPE", options.compute_type, ParseElementType,
      "Convert files to this type, and read text as it");
  AddUrgency(command, options);
  AddReadFlags(command, arguments.reading);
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

  AddSearch(add("nearest", RunNearest, "Find the k best rows of a corpus for each query"),
            arguments);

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
  const auto add_owner = [&](CLI::App& list) {
    Add(list, "--owner", "CALLER", arguments.listing.owner, NotEmpty,
        "Another caller's, for an admin");
  };
  add_owner(add("jobs", RunJobs, "List your jobs"));

  CLI::App& put = add("put", RunPut, "Store a matrix under a name");
  Add(put, "A", "OPERAND", arguments.operands[kA], AsIs, "The matrix")->required();
  Add(put, "NAME", "@NAME", arguments.output.name, ParseName, "Its name, after an @")->required();
  Add(put, "--dtype", "TYPE", arguments.stored_type, ParseElementType, "Convert it to this type");
  put.add_flag("--shared", arguments.shared, "Let every caller read it, as @OWNER/NAME");
  put.add_flag("--append", arguments.append, "Add it as rows below the matrix that has the name")
      ->excludes("--shared");
  put.add_flag("--all", arguments.all, "Store each matrix of a file, as @NAME.ITS_NAME")
      ->excludes("--append");
  AddReadFlags(put, arguments.reading);

  CLI::App& get = add("get", RunGet, "Fetch a stored matrix");
  Add(get, "NAME", "@NAME", arguments.operands[kA], AsIs, "@NAME or job:ID; it may end in a slice")
      ->required();
  AddOutput(get, arguments);

  CLI::App& ls = add("ls", RunLs, "List your stored matrices, or those in a file");
  CLI::Option* file = Add(ls, "FILE", "OPERAND", arguments.operands[kA], NotEmpty,
                          "A file, or @PATTERN for some names; default: all names");
  add_owner(ls);
  ls.add_flag("--handles", arguments.listing.handles, "Those that programs hold, named or not")
      ->excludes(file);
  AddReadFlags(ls, arguments.reading);
  CLI::App& rm = add("rm", RunRm, "Delete stored matrices, or the results of jobs");
  rm.add_option(
        "NAME", arguments.to_remove,
        "@NAME, a pattern such as '@model.*', job:ID or handle:ID; for an admin, @OWNER/NAME too")
      ->type_name("")
      ->required();

  CLI::App& run =
      add("run", RunProgram, "Run a program with its BLAS and LAPACK calls sent to gemmd");
  run.add_option("PROGRAM", arguments.program, "The program and its arguments, after any options")
      ->type_name("");

  add("callers", RunCallers, "Show who holds memory, disk and jobs, if you are an admin");
  add("info", RunInfo, "Show the daemon's devices, memory and limits");
  add("health", RunHealth, "Exit with 0 if the daemon is serving");

  CLI::App& bench = add("bench", RunBench, "Time the server against this CPU, by size");
  BenchOptions& options = arguments.bench;
  Add(bench, "--dtype", "f32|f64|c64|c128", options.type, ParseBlasType, "The type; default: f32");
  Add(bench, "--max-size", "N", options.max_size, ParseMaxSize, "The largest n; default: 4096");
  Add(bench, "--timeout", "TIME", arguments.options.timeout, ParseDuration,
      "For each product; default: 30s");
  Add(bench, "--blas", "FILE", options.blas, NotEmpty,
      Cat("This CPU's BLAS; default: ", HostBlas::kDefaultLibrary));
}

void AddToSection(const CLI::Option& option, std::vector<Section>& sections) {
  const bool positional = option.get_positional();
  const std::string title = positional ? "Arguments" : option.get_group();
  auto section = std::ranges::find(sections, title, &Section::title);
  if (section == sections.end())
    section = sections.insert(positional ? sections.begin() : section, {title, {}});
  std::string name = positional ? option.get_name() : "--" + option.get_lnames().front();
  if (!option.get_snames().empty()) name = Cat("-", option.get_snames().front(), ", ", name);
  if (!positional && option.get_items_expected_max() > 0) name += " " + option.get_type_name();
  section->terms.push_back({name, option.get_description()});
}

Topic TopicOf(const CLI::App& app) {
  const bool program = app.get_parent() == nullptr;
  Topic topic{program ? "" : app.get_name(), app.get_description(), "gemm-client ", {}};
  topic.usage += program ? "COMMAND" : topic.name;
  if (program) topic.sections.push_back({"Commands", {}});
  for (const CLI::App* command : app.get_subcommands({})) {
    topic.sections.front().terms.push_back({command->get_name(), command->get_description()});
  }
  for (const CLI::Option* option : app.get_options()) {
    if (!program && option == app.get_help_ptr()) continue;
    AddToSection(*option, topic.sections);
    if (!option->get_positional()) continue;
    const std::string word =
        option->get_name() + (option->get_items_expected_max() > 1 ? "..." : "");
    topic.usage += option->get_required() ? " " + word : Cat(" [", word, "]");
    topic.reads_operands = topic.reads_operands || option->get_type_name() == "OPERAND";
  }
  topic.usage += " [OPTIONS]";
  return topic;
}

void AddProgram(CLI::App& app, Arguments& arguments, Command& chosen) {
  app.description("Multiplies matrices through gemmd, on its GPU if it has one");
  app.formatter_fn([](const CLI::App* one, const std::string&, CLI::AppFormatMode) {
    return HelpText(TopicOf(*one));
  });
  app.require_subcommand(0, 1);
  app.fallthrough();
  app.add_flag("--json", arguments.json, "Print one JSON object, on failure too");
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
  app.set_version_flag(
      "--version",
      arguments.json ? ToJson(VersionRecord{Version()}) : Cat("gemm-client ", Version()),
      "Print the version");
  app.set_help_flag("-h,--help", "Print this help, or a command's");
  AddCommands(app, arguments, chosen);
}

// How many words come before run's program. What follows is not ours to read.
size_t CountOwnWords(const CLI::App& app, const std::vector<const char*>& words) {
  bool runs = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    if (runs && (word == "--" || !word.starts_with('-'))) return i;
    if (!word.starts_with('-') && word != "run") break;
    runs = runs || word == "run";
    const CLI::Option* const option = app.get_option_no_throw(word);
    if (option != nullptr && option->get_items_expected_max() > 0) ++i;
  }
  return words.size();
}

std::string CommandNames(const CLI::App& app) {
  std::string names;
  for (const CLI::App* command : app.get_subcommands({}))
    names += Cat(names.empty() ? "" : ", ", command->get_name());
  return names;
}

}  // namespace

std::string_view Version() { return GEMM_VERSION; }

Command ParseArguments(const std::vector<const char*>& all, Arguments& arguments) {
  arguments.json = std::ranges::count(all, std::string_view("--json")) > 0;
  Command chosen = nullptr;
  CLI::App app("", "gemm-client");
  AddProgram(app, arguments, chosen);
  const std::span words(all.data(), CountOwnWords(app, all));
  arguments.json = std::ranges::count(words, std::string_view("--json")) > 0;
  arguments.program.assign(all.begin() + std::ssize(words), all.end());
  if (!arguments.program.empty() && arguments.program.front() == "--") {
    arguments.program.erase(arguments.program.begin());
  }
  std::vector<const char*> line = {"gemm-client"};
  line.insert(line.end(), words.begin(), words.end());
  if (!words.empty() && words.front() == std::string_view("help")) {
    line.erase(line.begin() + 1);
    line.push_back("--help");
  }
  try {
    if (!ParseCommandLine(app, static_cast<int>(line.size()), line.data())) return nullptr;
  } catch (const Error&) {
    const std::vector<std::string> unknown = app.remaining();
    if (!app.get_subcommands().empty() || unknown.empty() || unknown.front().starts_with('-'))
      throw;
    Refuse(Quote(unknown.front()), " is not a command; use one of ", CommandNames(app));
  }
  if (chosen == nullptr)
    Refuse("name a command, as in gemm-client multiply a.npy b.npy; see --help");
  return chosen;
}

std::vector<Topic> Topics() {
  Arguments arguments;
  Command chosen = nullptr;
  CLI::App app("", "gemm-client");
  AddProgram(app, arguments, chosen);
  std::vector<Topic> topics = {TopicOf(app)};
  for (const CLI::App* command : app.get_subcommands({})) topics.push_back(TopicOf(*command));
  return topics;
}

}  // namespace gemm
