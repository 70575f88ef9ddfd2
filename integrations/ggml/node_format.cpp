#include "node_format.h"

#include <bit>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "context.h"
#include "views.h"

namespace sinkwell::ggml {
namespace {

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void check_types(const Library& ggml) {
  for (const ElementType& each : kElementTypes) {
    require(ggml.call<const char*>("ggml_type_name", each.type) == each.name &&
                ggml.call<std::size_t>("ggml_type_size", each.type) == each.bytes &&
                ggml.call<std::int64_t>("ggml_blck_size", each.type) == each.values,
            "its type " + std::string(each.name) + " has another number or size");
  }
}

/// The fields of a view reach to the end of `Node`, so none between them can have changed its size.
void check_layout(const Library& ggml, Context& context) {
  constexpr std::size_t kOffset = 8;
  std::array<std::int16_t, 210> data{};
  Node* whole = context.tensor(Type::f16, {2, 3, 5, 7});
  const Node* part = context.node("ggml_view_1d", whole, std::int64_t{2}, kOffset);
  const char* const otherwise = "its tensors have an unknown layout";
  require(whole->type == Type::f16 && whole->shape == decltype(Node::shape){2, 3, 5, 7} &&
              whole->strides == decltype(Node::strides){2, 4, 12, 60} &&
              part->sources[0] == whole && part->viewed == whole && part->view_offset == kOffset,
          otherwise);
  whole->data = data.data();
  require(ggml.call<void*>("ggml_get_data", whole) == data.data(), otherwise);
}

std::string_view op_name(const Library& ggml, std::int32_t op) {
  return ggml.call<const char*>("ggml_op_name", op);
}

/// ggml does not say how many operations it has, but these come before attention.
std::int32_t op_number(const Library& ggml, std::string_view name, std::int32_t attention) {
  for (std::int32_t op = 0; op < attention; ++op) {
    if (op_name(ggml, op) == name) return op;
  }
  throw std::runtime_error("it has no operation " + std::string(name));
}

/// Marks the parameters that ggml's functions for hints write. The precision is one, since sums are
/// float32 whatever is asked for. A bound on the keys in a mask's row is the other.
void learn_hints(const Library& ggml, Node* attention, NodeFormat& format) {
  constexpr std::int32_t kFloat32 = 10;  // as a precision. It will do as a bound too
  for (const char* setter :
       {"ggml_flash_attn_ext_set_prec", "ggml_prec_set_acc", "ggml_flash_attn_ext_set_n_kv_max"}) {
    if (ggml.address_of(setter) != nullptr) ggml.call(setter, attention, kFloat32);
  }
  for (std::size_t place = 0; place < attention->parameters.size(); ++place) {
    format.known_parameters[place] = place <= kSoftcap || attention->parameters[place] == kFloat32;
  }
}

}  // namespace

NodeFormat learn_node_format(const Library& ggml) {
  check_types(ggml);
  Context context(ggml);
  check_layout(ggml, context);

  Node* query = context.tensor(Type::f32, {32, 1, 1, 1});
  Node* key = context.tensor(Type::f16, {32, 32, 1, 1});
  Node* value = context.tensor(Type::f16, {32, 32, 1, 1});
  Node* mask = context.tensor(Type::f16, {32, kMaskRows, 1, 1});
  Node* sinks = context.tensor(Type::f32, {1, 1, 1, 1});
  Node* node = context.node("ggml_flash_attn_ext", query, key, value, mask, 1.0F, 2.0F, 3.0F);
  ggml.call("ggml_flash_attn_ext_add_sinks", node, sinks);
  const auto bits = [](float number) { return std::bit_cast<std::int32_t>(number); };
  require(op_name(ggml, node->op) == "FLASH_ATTN_EXT" &&
              node->sources == decltype(Node::sources){query, key, value, mask, sinks} &&
              node->parameters == decltype(Node::parameters){bits(1), bits(2), bits(3)},
          "its FLASH_ATTN_EXT has other inputs or parameters");

  NodeFormat format{};
  format.attention = node->op;
  for (auto* next = format.without_work.begin();
       const char* name : {"NONE", "RESHAPE", "VIEW", "PERMUTE", "TRANSPOSE"}) {
    *next++ = op_number(ggml, name, node->op);
  }
  context.graph_of(node);
  format.compute_flags = node->flags;
  format.has_key_rows = ggml.address_of("ggml_flash_attn_ext_rows") != nullptr;
  learn_hints(ggml, node, format);
  return format;
}

}  // namespace sinkwell::ggml
