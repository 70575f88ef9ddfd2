// Prints the kernel's name, and a digest of its output for each storage type.
#include <functional>
#include <iostream>
#include <string_view>

#include "driver.h"

namespace sinkwell::test {

namespace {

std::size_t digest(Storage storage, Index chunk, float size) {
  std::mt19937 random(1);
  const Layer layer{.kv_heads = 1, .head_dim = 72, .value_dim = 80, .storage = storage};
  Tokens tokens = random_tokens(layer, 3, 330, random);
  for (Token& token : tokens) {
    for (float& value : token.value) value *= size;
  }
  std::size_t all = 0;
  for (const Result<float>& result : run(layer, tokens, chunk)) {
    const auto bytes = std::as_bytes(std::span(result.out));
    all = 31 * all + std::hash<std::string_view>()(
                         {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  return all;
}

}  // namespace
}  // namespace sinkwell::test

int main() try {
  using namespace sinkwell::test;
  const std::string kernel = sinkwell::info().isa;
  std::cout << "kernel: " << kernel << '\n';
  for (const sinkwell::Storage storage : kStorages) {
    // With the smaller values, many products and sums are denormal.
    for (const float size : {1.0F, 3e-37F}) {
      std::cout << digest(storage, 330, size) << ' ' << digest(storage, 1, size) << '\n';
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
