#include "trial.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "backend.h"
#include "context.h"

namespace sinkwell::ggml {
namespace {

using Index = std::int64_t;
using Owned = std::unique_ptr<void, void (*)(Handle)>;

// The heads are no power of two, so that ALiBi's slopes have both of their series.
constexpr Index kHeads = 6, kKvHeads = 2, kSequences = 2, kQueries = 3, kKeys = 32;
constexpr Index kKeyDim = 64, kValueDim = 32;
constexpr float kScoreScale = 0.2F;
/// On the squared relative error. Rounding gives up to 2e-4, and a misread option over 3e-2.
constexpr double kTolerance = 1e-3;

struct Case {
  const char* what;
  Type type = Type::f16;
  Index mask_heads = 1;  // or 0 for no mask
  float max_bias = 0;
  float softcap = 0;
  bool sinks = false;
  bool key_rows = false;
};

constexpr std::array kCases{Case{.what = "no mask", .mask_heads = 0},
                            Case{.what = "a mask"},
                            Case{.what = "a mask for each head", .mask_heads = kHeads},
                            Case{.what = "ALiBi", .max_bias = 2},
                            Case{.what = "a softcap", .softcap = 1.5F},
                            Case{.what = "sinks", .sinks = true},
                            Case{.what = "lists of rows", .key_rows = true},
                            Case{.what = "f32", .type = Type::f32},
                            Case{.what = "bf16", .type = Type::bf16},
                            Case{.what = "q8_0", .type = Type::q8_0},
                            Case{.what = "q4_0", .type = Type::q4_0}};

Index size_of(const Node& tensor) {
  return tensor.shape[0] * tensor.shape[1] * tensor.shape[2] * tensor.shape[3];
}

/// One case as a graph. Its inputs are the same numbers each time.
class Graph {
 public:
  Graph(const Library& ggml, const Case& what) : ggml_(ggml), context_(ggml) {
    const Index caches = what.key_rows ? 1 : kSequences;
    query_ = input(Type::f32, {kKeyDim, kQueries, kHeads, kSequences});
    key_ = input(what.type, {kKeyDim, kKeys, kKvHeads, caches});
    value_ = input(what.type, {kValueDim, kKeys, kKvHeads, caches});
    if (what.mask_heads > 0)
      mask_ = input(Type::f16, {kKeys, kMaskRows, what.mask_heads, kSequences});
    if (what.key_rows) {
      rows_ = input(Type::i32, {kKeys, kSequences, 1, 1});
      out_ = context_.node("ggml_flash_attn_ext_rows", query_, key_, value_, mask_, rows_,
                           kScoreScale, what.max_bias, what.softcap);
    } else {
      out_ = context_.node("ggml_flash_attn_ext", query_, key_, value_, mask_, kScoreScale,
                           what.max_bias, what.softcap);
    }
    if (what.sinks) {
      sinks_ = input(Type::f32, {kHeads, 1, 1, 1});
      ggml.call("ggml_flash_attn_ext_add_sinks", out_, sinks_);
    }
  }

  /// Attention must fall to the first of `backends`. The last is the CPU's.
  std::vector<float> run(const Host& host, std::span<Handle> backends) {
    constexpr std::size_t kMostNodes = 64;
    const Owned scheduler(
        ggml_.call<Handle>("ggml_backend_sched_new", backends.data(), Handle{},
                           static_cast<int>(backends.size()), kMostNodes, false, false),
        ggml_.find<void (*)(Handle)>("ggml_backend_sched_free"));
    Handle graph = context_.graph_of(out_);
    if (!ggml_.call<bool>("ggml_backend_sched_alloc_graph", scheduler.get(), graph) ||
        ggml_.call<Handle>("ggml_backend_sched_get_tensor_backend", scheduler.get(), out_) !=
            backends.front() ||
        host.usage(query_->buffer) != kComputeUsage) {
      throw std::runtime_error("its scheduler places attention in an unknown way");
    }
    fill_inputs();
    if (ggml_.call<int>("ggml_backend_sched_graph_compute", scheduler.get(), graph) != kSucceeded) {
      throw std::runtime_error("a small attention failed");
    }
    const auto* first = static_cast<const float*>(out_->data);
    return {first, first + size_of(*out_)};
  }

 private:
  Node* input(Type type, const std::array<Index, 4>& shape) {
    Node* tensor = context_.tensor(type, shape);
    ggml_.call("ggml_set_input", tensor);
    return tensor;
  }

  /// ggml itself encodes the numbers, so the layout of its blocks is on trial too.
  template <class Draw>
  void fill(Node* tensor, const Draw& draw) {
    if (tensor == nullptr) return;
    std::vector<float> numbers(size_of(*tensor));
    std::ranges::generate(numbers, draw);
    ggml_.call<std::size_t>("ggml_quantize_chunk", tensor->type, numbers.data(), tensor->data,
                            Index{0}, size_of(*tensor) / tensor->shape[0], tensor->shape[0],
                            static_cast<const float*>(nullptr));
  }

  void fill_inputs() {
    std::minstd_rand random;
    std::normal_distribution<float> normal;
    for (Node* tensor : {query_, key_, value_}) fill(tensor, [&] { return normal(random); });
    fill(mask_, [&] {
      return random() % 4 == 0 ? -std::numeric_limits<float>::infinity() : 2 * normal(random);
    });
    fill(sinks_, [&] { return 5 + normal(random); });
    if (rows_ == nullptr) return;
    std::generate_n(static_cast<std::int32_t*>(rows_->data), size_of(*rows_),
                    [&] { return static_cast<std::int32_t>(random() % kKeys); });
  }

  const Library& ggml_;
  Context context_;
  Node *query_{}, *key_{}, *value_{}, *mask_{}, *sinks_{}, *rows_{}, *out_{};
};

bool agree(const std::vector<float>& ours, const std::vector<float>& theirs) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    error += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
    size += theirs[i] * theirs[i];
  }
  return error < kTolerance * size;
}

/// On one thread: OpenMP's others do not survive a fork.
Owned backend_on(const Library& ggml, Handle device) {
  Owned backend(ggml.call<Handle>("ggml_backend_dev_init", device, static_cast<char*>(nullptr)),
                ggml.find<void (*)(Handle)>("ggml_backend_free"));
  auto* registry = ggml.call<Handle>("ggml_backend_dev_backend_reg", device);
  ggml.call<void (*)(Handle, int)>("ggml_backend_reg_get_proc_address", registry, kSetThreads)(
      backend.get(), 1);
  return backend;
}

}  // namespace

void compare_with_cpu(const Library& ggml, const Host& host, Handle cpu) {
  Registry registry(host);
  const Owned ours = backend_on(
      ggml, ggml.call<Handle>("ggml_backend_reg_dev_get", registry.handle(), std::size_t{0}));
  const Owned theirs = backend_on(ggml, cpu);
  std::array backends{ours.get(), theirs.get()};
  for (const Case& each : kCases) {
    if (each.key_rows && !host.nodes.has_key_rows) continue;
    if (!agree(Graph(ggml, each).run(host, backends),
               Graph(ggml, each).run(host, std::span(backends).last(1)))) {
      throw std::runtime_error(std::string("its own attention with ") + each.what +
                               " differs from sinkwell's");
    }
  }
}

}  // namespace sinkwell::ggml
