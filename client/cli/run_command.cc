// `gemm-client run`: a program under the drop-in BLAS.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "client/blas/report.h"
#include "client/cli/commands.h"
#include "client/cli/terminal.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"

namespace gemm {
namespace {

namespace fs = std::filesystem;

// The shells' statuses.
constexpr int kNotRunnable = 126;
constexpr int kNoSuchProgram = 127;
constexpr int kSignalled = 128;

std::string FindPreload() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* relative : {GEMM_LIBRARIES_FROM_PROGRAMS, "../lib"}) {
    const std::string path = (folder / relative / "libgemm_blas.so").lexically_normal().string();
    if (!fs::exists(path)) continue;
    if (path.find_first_of(" :") == std::string::npos) return path;
    Fail(ErrorCode::kSystem,
         "LD_PRELOAD cannot hold a path with a space or a colon: ", Quote(path));
  }
  Fail(ErrorCode::kSystem, "libgemm_blas.so is not installed in ",
       Quote((folder / GEMM_LIBRARIES_FROM_PROGRAMS).lexically_normal().string()));
}

// A file that every process of the program maps.
class CountsFile {
 public:
  CountsFile() : path_((fs::temp_directory_path() / "gemm-counts-XXXXXX").string()) {
    const Descriptor file(mkstemp(path_.data()));
    const blas::Counts empty;
    void* memory = MAP_FAILED;
    if (write(file.get(), &empty, sizeof empty) == sizeof empty) {
      memory = mmap(nullptr, sizeof empty, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    }
    if (memory == MAP_FAILED) {
      const std::string cause = SystemMessage(errno);
      if (file.get() >= 0) unlink(path_.c_str());
      Fail(ErrorCode::kSystem, "cannot write a file in ", Quote(fs::temp_directory_path().string()),
           ": ", cause);
    }
    counts_ = static_cast<blas::Counts*>(memory);
  }
  CountsFile(const CountsFile&) = delete;
  CountsFile& operator=(const CountsFile&) = delete;
  ~CountsFile() {
    munmap(counts_, sizeof *counts_);
    unlink(path_.c_str());
  }

  const std::string& path() const { return path_; }
  blas::Counts& counts() const { return *counts_; }

 private:
  std::string path_;
  blas::Counts* counts_ = nullptr;
};

// An empty value changes nothing.
void SetVariable(std::vector<std::string>& environment, std::string_view name,
                 const std::string& value) {
  if (value.empty()) return;
  const std::string lead = Cat(name, "=");
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(lead); });
  environment.push_back(lead + value);
}

std::string OrVariable(const std::string& flag, const char* name) {
  const char* const value = std::getenv(name);
  return flag.empty() && value != nullptr ? value : flag;
}

// Each with a colon after it. They stay first, as a sanitizer's must.
std::string OtherPreloads() {
  std::string all = OrVariable("", "LD_PRELOAD");
  std::ranges::replace(all, ' ', ':');
  std::string others;
  for (const std::string_view one : Split(all, ':')) {
    if (!one.empty() && fs::path(one).filename() != "libgemm_blas.so") others += Cat(one, ":");
  }
  return others;
}

std::string WithWholePaths(const std::string& servers) {
  constexpr std::string_view kScheme = "unix:";
  std::string whole;
  for (std::string_view server : Split(servers, ',')) {
    server = Trim(server);
    whole += whole.empty() ? "" : ",";
    whole += server.starts_with(kScheme)
                 ? Cat(kScheme, fs::absolute(server.substr(kScheme.size())).string())
                 : Cat(server);
  }
  return whole;
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

std::atomic<pid_t> running_program = 0;

std::atomic<unsigned> signals_to_pass = 0;  // One bit for each. They wait until there is a program.

void PassWaitingSignals() {
  const pid_t program = running_program;
  const unsigned waiting = program > 0 ? signals_to_pass.exchange(0) : 0;
  for (unsigned number = 1; (waiting >> number) != 0; ++number) {
    if (((waiting >> number) & 1U) != 0) kill(program, static_cast<int>(number));
  }
}

// A terminal sends its signals to the program too. Those from a process are meant for it. Until it
// has started, one that is ignored stays so, for the program to inherit that.
void PassSignalsOn() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int number, siginfo_t* info, void*) {
    if (info->si_code != SI_USER || (info->si_pid != 0 && info->si_pid == running_program)) return;
    signals_to_pass |= 1U << static_cast<unsigned>(number);
    PassWaitingSignals();
  };
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (running_program > 0 || before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
  PassWaitingSignals();
}

// Gives an errno value, or 0.
int StartProgram(std::vector<std::string> words, std::vector<std::string> environment) {
  sigset_t ignored_here;
  sigemptyset(&ignored_here);
  sigaddset(&ignored_here, SIGXFSZ);
  sigaddset(&ignored_here, SIGPIPE);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &ignored_here);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, there would be no status to wait for.
  pid_t program = 0;
  const int failure = posix_spawnp(&program, words.front().c_str(), nullptr, &attributes,
                                   PointersTo(words).data(), PointersTo(environment).data());
  posix_spawnattr_destroy(&attributes);
  if (failure == 0) running_program = program;
  return failure;
}

}  // namespace

std::string DaemonProgram() {
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("gemmd");
  return !error && std::filesystem::exists(beside, error) ? beside.native() : "gemmd";
}

ExitStatus RunProgram(const Arguments& arguments) {
  if (arguments.program.empty())
    Refuse("name a program, as in gemm-client run -- python analysis.py");
  if (arguments.json) Refuse("run has no --json: standard output is the program's");
  const std::string preload = FindPreload();
  ClientOptions options = arguments.client;
  options.private_daemon = DaemonProgram();
  const Client client(options);
  const std::optional<std::string> private_address = client.PrivateAddress();
  const CountsFile file;

  std::vector<std::string> environment = arguments.environment;
  SetVariable(environment, "LD_PRELOAD", OtherPreloads() + preload);
  SetVariable(environment, blas::kCountsVariable, fs::absolute(file.path()).string());
  // The program may change its folder.
  SetVariable(environment, "GEMM_SERVER",
              private_address.value_or(WithWholePaths(OrVariable(options.server, "GEMM_SERVER"))));
  for (const auto& [name, flag] : {std::pair{"GEMM_TLS_CA", options.tls_ca},
                                   {"GEMM_TLS_CERT", options.tls_cert},
                                   {"GEMM_TLS_KEY", options.tls_key},
                                   {"GEMM_TOKEN_FILE", options.token_file}}) {
    const std::string path = OrVariable(flag, name);
    if (!path.empty()) SetVariable(environment, name, fs::absolute(path).string());
  }
  PassSignalsOn();
  if (const int failure = StartProgram(arguments.program, environment)) {
    Say(Cat("cannot run ", Quote(arguments.program.front()), ": ", SystemMessage(failure)));
    return static_cast<ExitStatus>(failure == ENOENT ? kNoSuchProgram : kNotRunnable);
  }
  PassSignalsOn();
  int status = 0;
  while (waitpid(running_program, &status, 0) < 0 && errno == EINTR) {
  }
  running_program = 0;

  const bool saw_calls = file.counts().Total() > 0;
  file.counts().PrintAndClear();
  if (!saw_calls) {
    Say("the program made no BLAS or LAPACK call that gemmd can take. Usually it has no "
        "matrix-matrix work, or has its BLAS linked in statically, or looks its routines up by "
        "itself, as Julia and MATLAB do");
  }
  return static_cast<ExitStatus>(WIFEXITED(status) ? WEXITSTATUS(status)
                                                   : kSignalled + WTERMSIG(status));
}

}  // namespace gemm
