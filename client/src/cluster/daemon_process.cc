#include "client/src/cluster/daemon_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <csignal>
#include <cstdio>

#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/random.h"

namespace gemm {
namespace {

constexpr int kReadyFd = 3;

// With a private daemon's name, and the ending of Address::LocalPath, this fills a socket's path.
constexpr size_t kLongestFolder = 80;

pid_t Spawn(std::vector<std::string> arguments, int ready) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ready, kReadyFd);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, kReadyFd + 1);
  // A process session of its own keeps the terminal's Ctrl-C from it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  sigset_t interrupt = none;  // A shell's background job ignores it.
  sigaddset(&interrupt, SIGINT);
  posix_spawnattr_setsigdefault(&attributes, &interrupt);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    Fail(ErrorCode::kSystem, "cannot start ", Quote(argv[0]), ": ", SystemMessage(error));
  }
  return pid;
}

}  // namespace

DaemonProcess::DaemonProcess(const std::string& program, std::vector<std::string> arguments) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    Fail(ErrorCode::kSystem, "cannot make a pipe: ", SystemMessage(errno));
  }
  const Descriptor ready(ends[0]);
  arguments.insert(arguments.begin(),
                   {program, "--parent-pid", Cat(getpid()), "--ready-fd", Cat(kReadyFd)});
  pid_ = Spawn(std::move(arguments), Descriptor(ends[1]).get());

  std::string line;
  for (char c = 0; TEMP_FAILURE_RETRY(read(ready.get(), &c, 1)) == 1 && c != '\n';) line += c;
  if (line.empty()) {
    TEMP_FAILURE_RETRY(waitpid(pid_, &status_, 0));
    Fail(ErrorCode::kSystem, Quote(program), " did not start: ",
         WIFSIGNALED(status_) ? Cat("it was ended by signal ", WTERMSIG(status_))
                              : "it has written the cause to standard error");
  }
  address_ = Address::Parse(line);
}

std::string PrivateAddress() {
  // The name cannot be guessed, so nobody can put a socket there first. Its length is fixed, so a
  // folder always has room for it or never.
  std::array<char, 24> name{};
  std::snprintf(name.data(), name.size(), "gemmd-%016" PRIx64, RandomNumber());
  const Address address = About("TMPDIR, where a private daemon listens", [&] {
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
    if (error) Refuse(error.message());
    if (folder.native().find(',') != std::string::npos) Refuse("it may not have a comma");
    if (const size_t size = folder.native().size(); size > kLongestFolder) {
      Refuse("its path has ", size, " bytes, but may have at most ", kLongestFolder);
    }
    return Address::Parse(Cat("unix:", (folder / name.data()).native()));
  });
  return address.ToString();
}

std::vector<std::string> DaemonProcess::PrivateArguments(const std::string& listen) {
  return {"--private", "--listen", listen, "--log-level", "error"};
}

int DaemonProcess::Stop() {
  if (pid_ != 0 && getpid() == parent_) {
    kill(pid_, SIGINT);
    TEMP_FAILURE_RETRY(waitpid(pid_, &status_, 0));
    pid_ = 0;
  }
  return status_;
}

}  // namespace gemm
