#include "backends/cpu/file_allocator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "core/refusal.h"

namespace sinkwell::cpu {

FileAllocator::FileAllocator(const std::string& folder) {
  if (folder.find('\0') != std::string::npos) refuse("Cache: page_folder has a null character.");
  std::error_code error;
  folder_ = std::filesystem::canonical(folder, error);
  const int trial = error ? -1 : new_file();
  if (trial < 0) {
    refuse("Cache: no file can be made in the page_folder ", folder, ": ",
           (error ? error : std::error_code(errno, std::generic_category())).message(),
           ". Name a folder that you may write to.");
  }
  close(trial);
}

int FileAllocator::new_file() const {
  std::string name = folder_ + "/sinkwell-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file >= 0) unlink(name.c_str());
  return file;
}

std::span<std::byte> FileAllocator::allocate(Index bytes) {
  const int file = new_file();
  if (file < 0) return {};
  const auto size = static_cast<std::size_t>(bytes);
  int failure = EINTR;
  while (failure == EINTR) failure = posix_fallocate(file, 0, bytes);
  void* memory =
      failure != 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return {};
  // Reading ahead would bring back the keys around each summary.
  madvise(memory, size, MADV_RANDOM);
  return {static_cast<std::byte*>(memory), size};
}

void FileAllocator::deallocate(std::span<std::byte> slab) noexcept {
  munmap(slab.data(), slab.size());
}

}  // namespace sinkwell::cpu
