#include "isolated.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <system_error>

namespace sinkwell::ggml {
namespace {

constexpr unsigned kMostSeconds = 20;

/// In memory that both processes see, with the result after it. The child's exit status would not
/// do: a program may collect all its children, or have the system do so.
struct Report {
  bool done;
  std::array<char, 511> failure;
};

/// The program's own handlers, and a core dump, would make a failure look like the program's.
void end_quietly_on_failure() {
  if (const int nowhere = open("/dev/null", O_WRONLY); nowhere >= 0) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, stream);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int each : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTRAP}) {
    static_cast<void>(std::signal(each, [](int) { _exit(1); }));
  }
  static_cast<void>(std::atexit([] { _exit(1); }));
  alarm(kMostSeconds);
}

}  // namespace

void fill_in_child(std::span<std::byte> result, const std::function<void()>& work) {
  const auto cannot = [] {
    return std::system_error(errno, std::generic_category(), "cannot fork for a trial");
  };
  const std::size_t bytes = sizeof(Report) + result.size();
  void* shared = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw cannot();
  const auto unmap = [bytes](Report* mapped) { munmap(mapped, bytes); };
  const std::unique_ptr<Report, decltype(unmap)> report(new (shared) Report{}, unmap);
  const std::span returned(static_cast<std::byte*>(shared) + sizeof(Report), result.size());

  const pid_t child = fork();
  if (child < 0) throw cannot();
  if (child == 0) {
    end_quietly_on_failure();
    try {
      work();
      std::ranges::copy(result, returned.begin());
      report->done = true;
    } catch (const std::exception& error) {
      std::string_view(error.what()).copy(report->failure.data(), report->failure.size() - 1);
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (!report->done) {
    throw std::runtime_error(report->failure[0] == 0 ? "a trial in another process crashed or hung"
                                                     : report->failure.data());
  }
  std::ranges::copy(returned, result.begin());
}

}  // namespace sinkwell::ggml
