#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/range.h"

// Where saved bytes come from and go to. The system's errors are thrown as std::system_error.
namespace sinkwell::saved {

/// Closes its file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  Descriptor(Descriptor&&) = delete;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int number = -1;
};

/// A regular file, or the caller's memory. Any thread may read.
class Source {
 public:
  explicit Source(const std::string& path);
  explicit Source(std::span<const std::byte> bytes);

  /// For messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Index size() const { return size_; }
  /// Bytes within `size`. Throws FormatError if the file has shrunk.
  void read(Index offset, std::span<std::byte> to) const;

 private:
  std::string name_;
  Descriptor file_;
  std::span<const std::byte> memory_;
  Index size_ = 0;
};

/// A new file beside `path` that takes its place on `commit`, and is otherwise removed.
class Replacement {
 public:
  explicit Replacement(const std::string& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  Replacement(Replacement&&) = delete;
  Replacement& operator=(Replacement&&) = delete;
  ~Replacement();

  /// From any thread.
  void write(Index offset, std::span<const std::byte> bytes) const;
  /// Returns once the file is on the disk under its name.
  void commit();

 private:
  std::string failure_;
  /// `path` with its symbolic links followed, so that they stay links.
  std::string target_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace sinkwell::saved
