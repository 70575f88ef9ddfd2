#include "sinkwell/cache.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "classes.h"
#include "gil.h"
#include "sinkwell/error.h"
#include "torch_allocator.h"
#include "within_memory.h"

namespace sinkwell::python {
namespace {

void make_cache(nb::pointer_and_handle<Cache> self, nb::handle layers, nb::handle max_forward,
                nb::handle rewind, nb::handle max_bytes, nb::handle device,
                nb::handle page_folder) {
  NamedDevice named = to_device(device);
  std::optional<PageAllocator> allocator;
  if (named.kind == Device::cuda) {
    const nb::object memory =
        nb::module_::import_("sinkwell._torch_gpu").attr("torch_memory")(named.index);
    if (!memory.is_none()) {
      allocator = torch_allocator(memory);
      named.index = nb::cast<std::int64_t>(memory.attr("device_index"));
    }
  } else if (named.kind == Device::xpu && !named.index) {
    named.index =
        nb::cast<std::int64_t>(nb::module_::import_("sinkwell._torch_gpu").attr("current_xpu")());
  }
  initialise(self, Cache(to_layers(layers),
                         {.max_forward = unless_none(to_integer, "Cache: max_forward", max_forward),
                          .rewind = to_integer("Cache: rewind", rewind),
                          .max_bytes = unless_none(to_integer, "Cache: max_bytes", max_bytes),
                          .device = named.kind,
                          .device_index = named.index,
                          .allocator = allocator ? &*allocator : nullptr,
                          .page_folder = unless_none(to_path, "Cache: page_folder", page_folder)}));
}

TokenSpan to_token_span(std::string_view name, nb::handle pair) {
  constexpr std::string_view kExpected = "a first position and an end, such as (20, 276)";
  const std::vector<std::int64_t> ends = to_list(to_integer, name, pair, kExpected);
  // A range of two positions would pass for a pair, and end one short.
  if (ends.size() != 2 || PyRange_Check(pair.ptr())) refuse_object(name, pair, kExpected);
  return {ends[0], ends[1]};
}

/// The items of a mapping from sequences to token counts or trees.
class Entries {
 public:
  explicit Entries(nb::handle tokens)
      : pairs_(
            to_pairs("tokens", tokens, "a dict from sequences to token counts, such as {a: 1}")) {
    for (const auto& [key, brought] : pairs_) {
      auto& sequence = to_instance<Sequence>("A key of tokens", key, "a Sequence");
      if (PyIndex_Check(brought.ptr()) != 0) {
        entries_.push_back({sequence, to_integer("A token count", brought)});
      } else {
        entries_.push_back(
            {sequence, to_instance<Tree>("A token count", brought, "an integer or a Tree")});
      }
    }
  }

  /// From a mapping of some of the sequences to their spans.
  void add_spans(nb::handle spans) {
    std::unordered_map<const Sequence*, StepEntry*> entries;
    for (StepEntry& entry : entries_) entries[&entry.sequence] = &entry;
    for (const auto& [key, own] :
         to_pairs("step: spans", spans,
                  "a dict from sequences to lists of spans, such as {a: [(20, 276)]}")) {
      const auto entry = entries.find(&to_instance<Sequence>("A key of spans", key, "a Sequence"));
      if (entry == entries.end()) refuse("step: spans names a sequence that is not in tokens.");
      entry->second->spans = to_list(to_token_span, "step: spans", own, "a list of spans");
    }
  }

  [[nodiscard]] std::span<const StepEntry> span() const { return entries_; }

 private:
  Pairs pairs_;  // keeps the sequences alive
  std::vector<StepEntry> entries_;
};

Step begin_step(Cache& cache, nb::handle tokens, nb::handle spans) {
  Entries entries(tokens);
  if (!spans.is_none()) entries.add_spans(spans);
  return cache.step(entries.span());
}

nb::tuple read_layer(const Sequence& sequence, nb::handle layer) {
  const std::int64_t index = to_integer("read: layer", layer);
  return within_memory("read", [&] {
    auto made = std::make_unique<StoredTokens>();
    {
      const WithoutGil unlocked;
      *made = sequence.read(index);
    }
    const nb::capsule owner(made.get(),
                            [](void* own) noexcept { delete static_cast<StoredTokens*>(own); });
    StoredTokens& stored = *made.release();
    const std::size_t tokens = stored.positions.size();
    const auto heads = [&](std::vector<float>& floats, std::size_t dim) {
      return nb::ndarray<nb::numpy, float>(
          floats.data(), {tokens, static_cast<std::size_t>(stored.kv_heads), dim}, owner);
    };
    return nb::make_tuple(
        nb::ndarray<nb::numpy, std::int64_t>(stored.positions.data(), {tokens}, owner),
        heads(stored.keys, stored.head_dim), heads(stored.values, stored.value_dim));
  });
}

/// The package knows each framework's tensors, and hands them to the module's `store`.
void store_layer(nb::pointer_and_handle<Step> step, nb::handle layer, nb::handle key,
                 nb::handle value) {
  nb::module_::import_("sinkwell._attention").attr("store")(step.h, layer, key, value);
}

nb::object positions(const Step& step) {
  return within_memory("positions", [&] {
    const std::vector<std::int64_t> values = step.positions();
    const nb::ndarray<nb::numpy, const std::int64_t> view(values.data(), {values.size()});
    return nb::module_::import_("numpy").attr("array")(nb::cast(view, nb::rv_policy::reference));
  });
}

void accept(Step& step, nb::handle sequence, nb::handle tokens) {
  const auto& own = to_instance<Sequence>("accept: sequence", sequence, "a Sequence");
  if (PyIndex_Check(tokens.ptr()) != 0 && !has_axes(tokens)) {
    step.accept(own, to_integer("accept: tokens", tokens));
  } else {
    step.accept(own, to_list(to_integer, "accept: tokens", tokens, "a count or a list of nodes"));
  }
}

nb::tuple to_tuple(std::span<const std::int64_t> values) {
  nb::list list;
  for (const std::int64_t value : values) list.append(value);
  return nb::tuple(list);
}

void bind_tree(nb::module_& module) {
  const auto parents = [](const Tree& self) { return to_tuple(self.parents()); };
  nb::class_<Tree>(module, "Tree", "Drafts that branch: each node's parent, or -1 for a root.",
                   nb::is_final())
      .def(
          "__init__",
          [](nb::pointer_and_handle<Tree> self, nb::handle given) {
            initialise(self, Tree(to_list(to_integer, "Tree: parents", given, "a list of integers",
                                          kMaxTreeNodes)));
          },
          nb::arg("parents").none())
      .def("__len__", &Tree::size)
      .def("__repr__",
           [=](const Tree& self) { return nb::str("Tree({})").format(nb::list(parents(self))); })
      .def("__reduce__",
           [=](const Tree& self) {
             return nb::make_tuple(nb::type<Tree>(), nb::make_tuple(parents(self)));
           })
      .def_prop_ro("parents", parents, "Each node's parent, or -1 for a root.")
      .def_prop_ro(
          "depths", [](const Tree& self) { return to_tuple(self.depths()); },
          "Each node's depth, 0 for a root.");
}

void bind_sequence(nb::module_& module) {
  bind_handle<Sequence>(module, "Sequence",
                        "One stream of tokens, from Cache.new_sequence or Sequence.fork.",
                        "Use its fork, or its to_bytes and Cache.load.")
      .def_prop_ro("length", &Sequence::length, "Tokens committed so far.")
      .def_prop_ro("rewindable", &Sequence::rewindable, "The most that rewind accepts now.")
      .def(
          "rewind",
          [](Sequence& self, nb::handle tokens) {
            self.rewind(to_integer("rewind: tokens", tokens));
          },
          nb::arg("tokens").none(), "Forget the last tokens.")
      .def("fork", &Sequence::fork, "An independent sequence that shares this one's pages.")
      .def("read", read_layer, nb::arg("layer").none(),
           "The positions, keys and values that the next query may see in a layer.")
      .def("free", &Sequence::free, "Give the pages back now, without waiting for collection.");
}

void bind_step(nb::module_& module) {
  bind_handle<Step>(module, "Step", "One forward pass, from Cache.step.",
                    "End it, and fork or save its sequences.")
      .def_prop_ro("positions", positions, "The position of each token, as int64.")
      .def("store", store_layer, nb::arg("layer").none(), nb::kw_only(), nb::arg("key").none(),
           nb::arg("value") = nb::none(), "Store a layer's keys and values without attending.")
      .def("accept", accept, nb::arg("sequence").none(), nb::arg("tokens").none(),
           "Have commit keep only a sequence's first tokens, or a path through its tree.")
      .def("commit", &Step::commit, "Make the accepted tokens part of their sequences.")
      .def("abort", &Step::abort, "Leave every sequence as it was before the step.");
}

}  // namespace

NamedDevice to_device(nb::handle device) {
  const bool is_of_torch = nb::hasattr(device, "type");
  const nb::object text = is_of_torch ? nb::str(device) : nb::borrow(device);
  const std::string_view name = text_of(text);
  if (name == "cpu") return {};
  const std::string_view kind = name.substr(0, name.find(':'));
  const auto* found = std::find(kDeviceNames.begin() + 1, kDeviceNames.end(), kind);
  if (found != kDeviceNames.end()) {
    const auto gpu = static_cast<Device>(found - kDeviceNames.begin());
    if (kind == name) return {gpu};
    const char* last = name.data() + name.size();
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(name.data() + kind.size() + 1, last, index);
    if (error == std::errc() && end == last) return {gpu, index};
  }
  throw DeviceError("device is " + shown(device) +
                    ", but must be 'cpu', 'cuda', 'cuda:N', 'xpu' or 'xpu:N'.");
}

void bind_cache(nb::module_& module) {
  bind_tree(module);
  bind_sequence(module);
  bind_step(module);
  bind_handle<Cache>(module, "Cache",
                     "The layers of one model, and a pool of pages for its sequences.",
                     "Make another of the same layers, and load saved sequences into it.")
      .def("__init__", make_cache, nb::arg("layers").none(), nb::kw_only(),
           nb::arg("max_forward") = nb::none(), nb::arg("rewind").none() = 0,
           nb::arg("max_bytes") = nb::none(), nb::arg("device").none() = "cpu",
           nb::arg("page_folder") = nb::none())
      .def("new_sequence", &Cache::new_sequence, "An empty sequence.")
      .def("step", begin_step, nb::arg("tokens").none(), nb::kw_only(),
           nb::arg("spans") = nb::none(), "Begin a step: check the limits and reserve every page.")
      .def(
          "bytes_needed",
          [](const Cache& self, nb::handle tokens) {
            return self.bytes_needed(Entries(tokens).span());
          },
          nb::arg("tokens").none(), "What such a step would add to bytes_in_use while it is open.")
      .def(
          "longest_forward",
          [](const Cache& self, nb::handle tokens) {
            return self.longest_forward(Entries(tokens).span());
          },
          nb::arg("tokens").none(), "The longest chunk at which all these tokens fit, or 0.")
      .def("trim", &Cache::trim, nb::call_guard<WithoutGil>(),
           "Give the memory of free pages back to the system.")
      .def_prop_ro("bytes_in_use", &Cache::bytes_in_use, "Live pages, shared ones once.")
      .def_prop_ro("bytes_available", &Cache::bytes_available,
                   "What max_bytes leaves, or None without it.");
}

}  // namespace sinkwell::python
