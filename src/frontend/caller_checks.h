#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/batch.h"
#include "frontend/call_checks.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/borrowed.h"

// The checks that every call on a caller's own pages shares. Each throws ArgumentError.
namespace sinkwell {

/// That the two describe the same tokens and heads. `call` starts the message.
void check_pages(std::string_view call, const ConstPages& keys, const ConstPages& values,
                 Elements elements);

struct RuleOptions {
  std::optional<Index> window;
  Index sink_tokens;
  std::optional<Index> chunk;
  std::optional<Index> ahead;
};

/// The heads and the rule. With a value query, a key counts as followed by its value.
CheckedLayer checked_layer(const CallerKeys& keys, const RuleOptions& rule, Elements elements);

/// The batch, without its sequences.
Batch checked_caller_call(const Call& call, const CheckedLayer& layer, const CallerKeys& keys);

/// That the pages can be stored into.
void check_targets(const Pages& keys, const Pages& values);

/// That so many new tokens fit the pages, and lie apart from them.
void check_new_tokens(const ConstTensor& key, const ConstTensor& value, Index tokens,
                      const Pages& keys, const Pages& values);

/// That storing into the pages changes nothing else that the call reads.
void check_store_apart(const Batch& batch, const Pages& keys, const Pages& values);

Factors checked_scales(std::string_view name, const borrowed::Scales& scales, Index kv_heads,
                       double least);

/// Checks the pages too.
std::vector<SlotTokens> checked_tokens(const borrowed::StoreArgs& args);

}  // namespace sinkwell
