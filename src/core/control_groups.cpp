#include "core/control_groups.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

namespace sinkwell {
namespace {

/// The group `top`, and all below it, as the folder `point`. Paths do not end in a slash.
struct Mount {
  std::string top;
  std::string point;
  bool is_v2;
};

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

std::string without_last_slash(const std::string& path) { return path == "/" ? "" : path; }

/// mountinfo writes white space and backslashes as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (auto at = path.find('\\'); at != std::string::npos; at = path.find('\\', at + 1)) {
    if (at + 4 > path.size()) break;
    unsigned char code = 0;
    std::from_chars(path.data() + at + 1, path.data() + at + 4, code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return without_last_slash(path);
}

std::vector<Mount> mounts_of(const std::string& root, const std::string& controller) {
  std::ifstream table(root + "/proc/self/mountinfo");
  if (!table) return {{"", "/sys/fs/cgroup", true}, {"", "/sys/fs/cgroup/" + controller, false}};
  std::vector<Mount> mounts;
  // id parent device top point options [tags...] - type source options-of-the-type
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 2) continue;
    const bool is_v2 = dash[1] == "cgroup2";
    if (is_v2 || (dash[1] == "cgroup" && lists(fields.back(), controller))) {
      mounts.push_back({unescaped(fields[3]), unescaped(fields[4]), is_v2});
    }
  }
  return mounts;
}

/// The folders of the process's group, and of as many of its ancestors as the mounts show.
std::vector<std::string> folders_of(const std::string& root, const std::string& controller) {
  const std::vector<Mount> mounts = mounts_of(root, controller);
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && !lists(controllers, controller)) continue;
    const std::string whole = without_last_slash(group) + "/";
    for (const Mount& mount : mounts) {
      if (mount.is_v2 != is_v2 || !whole.starts_with(mount.top + "/")) continue;
      std::string path = whole.substr(mount.top.size());
      if (path.starts_with("/../")) continue;  // outside the namespace
      while (!path.empty()) {
        path.resize(path.rfind('/'));
        folders.push_back(std::string(root).append(mount.point).append(path));
      }
    }
  }
  return folders;
}

// "No limit" is -1 or a huge number in v1, and in v2 the word "max", which reads as 0.
Index quota_in(const std::string& folder) {
  Index quota = 0;
  Index period = 0;
  if (std::ifstream v2(folder + "/cpu.max"); v2) {
    v2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

Index bytes_in(const std::string& folder) {
  Index bytes = 0;
  std::ifstream(folder + "/memory.max") >> bytes;
  if (bytes == 0) std::ifstream(folder + "/memory.limit_in_bytes") >> bytes;
  return bytes;
}

std::optional<Index> tightest(const std::vector<std::string>& folders,
                              Index (*limit_in)(const std::string&)) {
  std::optional<Index> least;
  for (const std::string& folder : folders) {
    const Index limit = limit_in(folder);
    if (limit > 0) least = std::min(limit, least.value_or(limit));
  }
  return least;
}

}  // namespace

std::optional<Index> cpu_quota(const std::string& root) {
  return tightest(folders_of(root, "cpu"), quota_in);
}

std::optional<Index> memory_limit(const std::string& root) {
  return tightest(folders_of(root, "memory"), bytes_in);
}

}  // namespace sinkwell
