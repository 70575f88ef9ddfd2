#include "host.h"

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "loaded.h"

namespace sinkwell::ggml {
namespace {

constexpr std::string_view kAdvice =
    ". Build it again, for ggml " SINKWELL_GGML_OLDEST " or later: sinkwell ggml PATH_TO_LLAMA_CPP";

/// A tree's uncommitted changes come and go, so the mark that it had some is left out.
std::string release(std::string_view version, std::string_view commit) {
  return std::string(version).append(" (").append(commit.substr(0, commit.find("-dirty"))) + ")";
}

/// Trees without git's history have no commit to compare. New operations and types, which are what
/// changes most often, move these numbers.
bool numbers_agree(const Library& library) {
  const auto op_name = SINKWELL_FIND(library, ggml_op_name);
  const auto type_name = SINKWELL_FIND(library, ggml_type_name);
  bool agree = std::string_view(op_name(GGML_OP_FLASH_ATTN_EXT)) == "FLASH_ATTN_EXT";
  for (const auto& [type, name] :
       {std::pair{GGML_TYPE_Q4_0, "q4_0"}, {GGML_TYPE_Q8_0, "q8_0"}, {GGML_TYPE_BF16, "bf16"}}) {
    agree = agree && std::string_view(type_name(type)) == name;
  }
  return agree;
}

}  // namespace

Host find_host(const void* caller) {
  const Library library(caller);
  const std::string built_for = release(SINKWELL_GGML_VERSION, SINKWELL_GGML_COMMIT);
  const std::string found =
      release(SINKWELL_FIND(library, ggml_version)(), SINKWELL_FIND(library, ggml_commit)());
  if (found != built_for) {
    throw std::runtime_error(
        ("it was built for ggml " + built_for + ", but this is ggml " + found).append(kAdvice));
  }
  if (!numbers_agree(library)) {
    throw std::runtime_error(
        ("it was built for another ggml that also calls itself " + found).append(kAdvice));
  }
  return {.cpu_buffer_type = SINKWELL_FIND(library, ggml_backend_cpu_buffer_type),
          .is_host = SINKWELL_FIND(library, ggml_backend_buft_is_host),
          .usage = SINKWELL_FIND(library, ggml_backend_buffer_get_usage),
          .nodes = SINKWELL_FIND(library, ggml_graph_nodes),
          .node_count = SINKWELL_FIND(library, ggml_graph_n_nodes)};
}

}  // namespace sinkwell::ggml
