#include "client/cli/manual.h"

#include <algorithm>
#include <array>
#include <iterator>

namespace gemm {
namespace {

// clang-format off
constexpr auto kExamples = std::to_array<Example>({
    {"", "Multiply two files", R"(
gemm-client multiply a.npy b.csv -o d.npy)"},
    {"", "Send weights once, and use them often", R"(
gemm-client put model.safetensors:fc.weight @w
gemm-client multiply x.npy @w --trans-b -o y.npy)"},
    {"multiply", "Try it", R"(
gemm-client multiply "[1 2; 3 4]" "[5; 6]")"},
    {"multiply", "Multiply two files, and check the result", R"(
gemm-client multiply a.npy b.csv -o d.npy --verify)"},
    {"multiply", "A layer of a network", R"(
gemm-client multiply x.npy model.safetensors:fc.weight --trans-b \
  --bias model.safetensors:fc.bias --activation relu -o y.npy)"},
    {"multiply", "Scale the whole product, and each of its columns", R"(
gemm-client multiply a.npy b.csv --scale-a 0.5 --scale-b "[2 4]")"},
    {"multiply", "Skip a header and a column of row numbers in A alone", R"(
gemm-client multiply index.csv b.csv --skip-lines a=1 --row-names a=yes)"},
    {"nearest", "Find the two rows that are closest to a point", R"(
gemm-client nearest "[1 1]" "[0 0; 1 2; 5 5]" -k 2 --metric l2)"},
    {"nearest", "Search a stored matrix, and save the indices and the scores", R"(
gemm-client nearest x.npy @w -k 2 --metric cosine -o rows.npy --scores cos.npy)"},
    {"submit", "Start a product, and fetch it later", R"(
id=$(gemm-client submit a.npy b.csv)
gemm-client wait "$id" -o d.npy)"},
    {"submit", "Chain two, with no download between them", R"(
id=$(gemm-client submit x.npy @w --trans-b --activation relu)
gemm-client multiply "job:$id" @w -o y.npy)"},
    {"wait", "Fetch the result, or exit with 3 after a minute", R"(
gemm-client wait "$id" --for 1m -o d.npy)"},
    {"run", "Speed up a script, and see which of its calls were sent", R"(
gemm-client run -- python analysis.py)"},
    {"status", "Show a job to a script", R"(
gemm-client status "$id" --json)"},
    {"cancel", "Stop a job", R"(
gemm-client cancel "$id")"},
    {"jobs", "See what is queued, and what holds memory", R"(
gemm-client jobs)"},
    {"put", "Store a tensor as bf16", R"(
gemm-client put model.safetensors:fc.weight @half --dtype bf16)"},
    {"put", "Add rows to a stored matrix, and send only those", R"(
gemm-client put x.npy @half --append --dtype bf16)"},
    {"put", "Store every tensor, as @model.fc.weight and so on", R"(
gemm-client put model.safetensors @model --all)"},
    {"get", "Look at a corner", R"(
gemm-client get "@w[:2,:2]")"},
    {"get", "Save all of it", R"(
gemm-client get @w -o w.safetensors)"},
    {"ls", "List names, shapes and sizes", R"(
gemm-client ls)"},
    {"ls", "See what a file holds", R"(
gemm-client ls model.safetensors)"},
    {"rm", "Delete all names that begin alike", R"(
gemm-client rm '@model.*')"},
    {"rm", "Free a matrix, and the result of a job", R"(
gemm-client rm @half "job:$id")"},
    {"callers", "Find out who has filled the daemon", R"(
gemm-client callers)"},
    {"info", "See whether products run on a GPU", R"(
gemm-client info)"},
    {"health", "Wait for a daemon in a script", R"(
until gemm-client health; do sleep 1; done)"},
    {"bench", "Find the size from which the server pays", R"(
gemm-client bench --dtype f64 --max-size 512)"},
});
// clang-format on

}  // namespace

std::vector<Example> ExamplesOf(std::string_view command) {
  std::vector<Example> examples;
  std::ranges::copy_if(kExamples, std::back_inserter(examples),
                       [&](const Example& one) { return one.command == command; });
  for (Example& example : examples) example.lines.remove_prefix(1);
  return examples;
}

Section OperandForms() {
  return {"Operands",
          {{"F.npy, F.mtx", "A NumPy or Matrix Market file"},
           {"F.npz[:NAME], F.mat[:NAME]", "An array of NumPy's, or a variable of MATLAB's"},
           {"F.h5[:/PATH]", "An HDF5 dataset"},
           {"F.safetensors[:TENSOR]", "A tensor, times its scale if it is quantised"},
           {"F.csv, F.tsv, F.txt", "A table; what is skipped of it is noted"},
           {"F.csv.gz", "Any of these, compressed with gzip, zstd, xz or bzip2"},
           {"F.bin:TYPE:3x4[:col]", "Raw bytes, with their type, shape and layout"},
           {"-", "Standard input, in any format but raw"},
           {"\"[1 2; 3 4]\"", "A literal"},
           {"random:8x8[:TYPE[:SEED]]", "Random numbers, f32 by default"},
           {"@NAME, @OWNER/NAME", "A stored matrix: yours, or one that is shared"},
           {"job:ID", "A job's result, even before it is there"},
           {"OPERAND[0:8,-4:], OPERAND[:,0]", "A slice, counted as in NumPy"},
           {"TYPE", "f64, f32, f16, bf16, f8e4m3, f8e5m2, c128, c64, i8, i32 or i64"}}};
}

Section Environment() {
  return {"Environment",
          {{"GEMM_SERVER",
            "The default of --server. Without either it is your default socket, and if no daemon "
            "is there, multiply, nearest, put, get, ls, rm and run start one for themselves."},
           {"GEMM_TLS_CA, GEMM_TLS_CERT, GEMM_TLS_KEY, GEMM_TOKEN_FILE",
            "The defaults of the flags with these names"}}};
}

Section ExitStatuses() {
  return {"Exit status",
          {{"0", "Success"},
           {"1", "A job or a check failed, or the daemon cannot be reached"},
           {"2", "A wrong call or wrong input"},
           {"3", "wait --for ran out"}}};
}

}  // namespace gemm
