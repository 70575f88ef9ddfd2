#include "dice.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "driver.h"

namespace sinkwell::test {
namespace {

Rope random_rope(Dice& dice, Index head_dim) {
  Rope rope{.interleaved = dice.one_in(2), .magnitude = dice.one_in(2) ? 1.0 : 1.2};
  const Index pairs = dice.one_in(2) ? head_dim / 2 : dice.between(1, head_dim / 2);
  if (dice.one_in(3)) {
    rope.frequencies.emplace(pairs);
    std::ranges::generate(*rope.frequencies, [&] { return dice.real(-7, 7); });
  } else {
    rope.theta = dice.real(100, 1e6);
    rope.dims = 2 * pairs;
  }
  return rope;
}

}  // namespace

decltype(testing::Range(0, 1)) seeds(int count) {
  const char* most = std::getenv("SINKWELL_TEST_SEEDS");
  return testing::Range(0, most == nullptr ? count : std::min(count, std::stoi(most)));
}

Index Dice::between(Index least, Index most) {
  const auto choices = static_cast<std::uint64_t>(most - least + 1);
  std::uint64_t roll = has_script() ? 0 : engine_();
  for (std::uint64_t left = choices - 1; left > 0 && has_script(); left >>= 8U) {
    roll = roll << 8U | script_.front();
    script_ = script_.subspan(1);
  }
  return least + static_cast<Index>(roll % choices);
}

Layer random_layer(Dice& dice) {
  Layer layer{.kv_heads = dice.between(1, 2), .head_dim = dice.pick({1, 2, 7, 16, 24, 33})};
  layer.storage = kStorages[dice.between(0, 5)];
  layer.values_in_keys = dice.one_in(5);
  if (layer.values_in_keys) {
    layer.value_dim = dice.between(1, layer.head_dim);
    const Index beyond = (layer.head_dim - *layer.value_dim) / 2 * 2;
    if (beyond > 0) layer.rope = Rope{.dims = beyond, .interleaved = beyond % 4 == 0};
  } else {
    if (dice.one_in(2)) layer.value_dim = dice.pick({1, 5, 16, 40, 64, 113});
    if (dice.one_in(4)) layer.storage.value = kStorages[dice.between(0, 5)];
    if (layer.head_dim > 1 && dice.one_in(2)) layer.rope = random_rope(dice, layer.head_dim);
  }
  const Index reach = dice.pick({1, 2, 5, 63, 64, 65, 130, 700, 1100});
  if (dice.one_in(5)) {
    layer.chunk = reach;
  } else if (!dice.one_in(4)) {
    layer.window = reach;
    layer.streaming = dice.one_in(2);
  }
  layer.sink_tokens = dice.pick({0, 0, 0, 1, 3, 4, 64, 67, 1030});
  return fitted(layer);
}

Options random_options(Dice& dice, Index heads) {
  Options options;
  if (dice.one_in(3)) options.scale = dice.real(-0.3F, 0.3F);
  if (dice.one_in(3)) options.softcap = dice.real(0.5, 50);
  const bool sinks = dice.one_in(3);
  const bool slopes = dice.one_in(3);
  for (Index head = 0; head < heads; ++head) {
    if (sinks) options.sinks.push_back(dice.real(-3, 6));
    if (slopes) options.slopes.push_back(dice.real(0, 0.4F));
  }
  return options;
}

Tree random_tree(Dice& dice, Index nodes) {
  const Index reach = dice.pick({1, 2, 4, nodes + 1});
  const Index chained = dice.pick({1, 2, 30});
  std::vector<Index> parents(nodes);
  for (Index node = 0; node < nodes; ++node) {
    parents[node] = std::max<Index>(-1, node - (dice.one_in(chained) ? dice.between(1, reach) : 1));
  }
  return Tree(parents);
}

}  // namespace sinkwell::test
