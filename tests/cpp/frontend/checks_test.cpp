#include <functional>
#include <stdexcept>

#include "driver.h"

namespace sinkwell::test {
namespace {

/// An open step of 3 tokens, and a valid call for it.
class Call : public testing::Test {
 protected:
  /// Whether the call, changed by `change`, is refused with `words` and writes nothing.
  testing::AssertionResult refused(std::string_view words,
                                   const std::function<void(AttentionArgs&)>& change) {
    AttentionArgs changed = args;
    change(changed);
    testing::AssertionResult result = refuses<ArgumentError>(words, [&] { attention(changed); });
    EXPECT_EQ(out, std::vector<float>(48, -1));
    return result;
  }

  Layer layer{.kv_heads = 2, .head_dim = 4, .storage = Storage::f32};
  Cache cache{{layer, std::nullopt}};
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 3}});
  std::vector<float> ones = std::vector<float>(48, 1);
  std::vector<float> out = std::vector<float>(48, -1);
  AttentionArgs args{.step = step,
                     .query = ConstTensor::dense(ones.data(), DType::f32, {3, 4, 4}),
                     .key = ConstTensor::dense(ones.data(), DType::f32, {3, 2, 4}),
                     .value = ConstTensor::dense(ones.data(), DType::f32, {3, 2, 4}),
                     .out = Tensor::dense(out.data(), DType::f32, {3, 4, 4})};
};

TEST_F(Call, BadArgumentsAreRefusedByNameAndTheStepGoesOn) {
  EXPECT_TRUE(refused("layer is 2", [](auto& a) { a.layer = 2; }));
  EXPECT_TRUE(refused("not an attention layer", [](auto& a) { a.layer = 1; }));
  EXPECT_TRUE(refused("query has shape [2, 4, 4]", [](auto& a) { a.query.shape[0] = 2; }));
  EXPECT_TRUE(refused("multiple of", [](auto& a) { a.query.shape[1] = 3; }));
  EXPECT_TRUE(refused("query has no data", [](auto& a) { a.query.data = nullptr; }));
  EXPECT_TRUE(refused("64-bit", [](auto& a) { a.query.strides[0] = Index{1} << 62; }));
  EXPECT_TRUE(refused("key is missing", [](auto& a) { a.key.reset(); }));
  EXPECT_TRUE(refused("value has shape", [](auto& a) { a.value = a.query; }));
  EXPECT_TRUE(refused("out has shape", [](auto& a) { a.out.shape[2] = 5; }));
  EXPECT_TRUE(refused("elements overlap", [](auto& a) { a.out.strides[1] = 3; }));
  EXPECT_TRUE(refused("out overlaps query", [&](auto& a) { a.query.data = &out[4]; }));
  EXPECT_TRUE(refused("lse has room for 48", [&](auto& a) { a.lse = out; }));
  EXPECT_TRUE(refused("scale is nan", [](auto& a) { a.scale = kNan; }));
  EXPECT_TRUE(refused("softcap is 0", [](auto& a) { a.softcap = 0; }));
  EXPECT_TRUE(refused("sinks has 48 values", [&](auto& a) { a.sinks = ones; }));
  const std::vector<float> nans(4, kNan);
  EXPECT_TRUE(refused("alibi_slopes is nan", [&](auto& a) { a.alibi_slopes = nans; }));
  attention(args);
  step.commit();
  EXPECT_EQ(out, ones);
}

TEST_F(Call, OutMayBeTheQueryItself) {
  args.query = args.out;
  attention(args);
  EXPECT_EQ(out, ones);
}

TEST_F(Call, ThrowingFromPollCancelsAndTheLayerCanBeAttendedAgain) {
  int polls = 0;
  args.poll = [&] {
    if (++polls == 2) throw std::range_error("enough");  // after the keys are stored
  };
  EXPECT_THROW(attention(args), std::range_error);
  EXPECT_TRUE(refuses<StateError>("layer 0 has not been attended", [&] { step.commit(); }));
  attention(args);
  EXPECT_EQ(out, ones);
}

TEST_F(Call, PollCanAttendOnAnotherStepButCannotEndThisOne) {
  args.poll = [&] {
    EXPECT_EQ(run(layer, probe_tokens(layer, 0, 201)).back().out[0], 100);
    EXPECT_TRUE(refuses<StateError>("another call is running", [&] { step.abort(); }));
  };
  attention(args);
  EXPECT_EQ(out, ones);
}

}  // namespace
}  // namespace sinkwell::test
