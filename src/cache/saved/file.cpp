#include "cache/saved/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <iterator>
#include <system_error>

#include "core/refusal.h"

namespace sinkwell::saved {
namespace {

[[noreturn]] void fail(const std::string& what, int error = errno) {
  throw std::system_error(error, std::generic_category(), what);
}

void check_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) refuse("The path has a null character. Remove it.");
}

void require_regular(const struct stat& status, const std::string& failure) {
  if (S_ISDIR(status.st_mode)) fail(failure, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    refuse(failure, ": it is a pipe, a socket or a device. Name a regular file, or use bytes.");
  }
}

/// With its last slash. Empty for a bare name.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Unlike realpath, this follows a link to a file that is not there yet.
std::string follow_links(std::string path, const std::string& failure) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX> target{};
  for (int links = 0; links < kMostLinks; ++links) {
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    if (size <= 0) return path;
    path = target[0] == '/' ? "" : folder_of(path);
    path.append(target.data(), static_cast<std::size_t>(size));
  }
  fail(failure, ELOOP);
}

/// As far as this user and the file system allow. Another group gets none of the old group's
/// rights.
void copy_rights(const struct stat& old, int file) {
  const bool same_group = fchown(file, old.st_uid, old.st_gid) == 0 ||
                          fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  fchmod(file, old.st_mode & (same_group ? 0777U : 0707U));
}

}  // namespace

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

Source::Source(const std::string& path) : name_("'" + path + "'") {
  check_path(path);
  const std::string failure = "Cannot read " + name_;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  file_.number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status{};
  if (file_.number < 0 || fstat(file_.number, &status) != 0) fail(failure);
  require_regular(status, failure);
  size_ = status.st_size;
}

Source::Source(std::span<const std::byte> bytes)
    : name_("the buffer"), memory_(bytes), size_(std::ssize(bytes)) {}

void Source::read(Index offset, std::span<std::byte> to) const {
  if (file_.number < 0) {
    std::copy_n(memory_.data() + offset, to.size(), to.data());
    return;
  }
  while (!to.empty()) {
    const ssize_t done = pread(file_.number, to.data(), to.size(), offset);
    if (done == 0) refuse<FormatError>("was cut short while it was being read.");
    if (done < 0) {
      const int error = errno;
      if (error == EINTR) continue;
      fail("Cannot read " + name_, error);
    }
    to = to.subspan(static_cast<std::size_t>(done));
    offset += done;
  }
}

Replacement::Replacement(const std::string& path) : failure_("Cannot write '" + path + "'") {
  check_path(path);
  if (path.empty()) fail(failure_, ENOENT);
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail(failure_);
  if (exists) {
    require_regular(old, failure_);
    // A rename would replace a file that its owner has made read-only.
    if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail(failure_);
  }
  target_ = follow_links(path, failure_);
  static std::atomic<Index> serial = 0;
  do {
    temporary_ = message(folder_of(target_), "sinkwell-", getpid(), "-", serial++, ".partial");
    file_.number =
        open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  } while (file_.number < 0 && errno == EEXIST);
  if (file_.number < 0) fail(failure_);
  if (exists) copy_rights(old, file_.number);
}

Replacement::~Replacement() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Replacement::write(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = pwrite(file_.number, bytes.data(), bytes.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) fail(failure_, done < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(static_cast<std::size_t>(done));
    offset += done;
  }
}

void Replacement::commit() {
  const std::string folder_name = folder_of(target_) + ".";
  if (fsync(file_.number) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail(failure_);
  }
  temporary_.clear();
  // The file is replaced by now, so a folder that cannot be synchronised is no reason to fail.
  Descriptor folder;
  folder.number = open(folder_name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder.number >= 0) fsync(folder.number);
}

}  // namespace sinkwell::saved
