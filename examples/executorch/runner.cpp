// Runs a .pte from `sinkwell export`. Nothing here names sinkwell: linking its op is enough.
//
//     runner MODEL.pte NEW_TOKENS [LOGITS_FILE] < token ids
//
// Each line of ids is fed as one chunk, or as several if it is longer than the program takes. Then
// the text is continued greedily, and the new ids are printed. LOGITS_FILE receives the logits of
// every token that was fed, as float32 [tokens, vocabulary].

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <numeric>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

using executorch::aten::ScalarType;
using executorch::extension::from_blob;
using executorch::extension::Module;

template <class Value>
Value checked(executorch::runtime::Result<Value> result, const std::string& action) {
  if (result.ok()) return std::move(*result);
  throw std::runtime_error("cannot " + action + ": ExecuTorch's error " +
                           std::to_string(static_cast<int>(result.error())) + ".");
}

class Stream {
 public:
  explicit Stream(const std::string& path)
      : module_(path, Module::LoadMode::Mmap),
        max_forward_(checked(module_.get("get_max_seq_len"), "read " + path).toInt()) {}

  void write_logits_to(const std::string& path) {
    logits_file_.open(path, std::ios::binary);
    if (!logits_file_) throw std::runtime_error("cannot write " + path + ".");
    logits_file_.exceptions(std::ios::badbit);
  }

  void feed(std::span<std::int64_t> ids) {
    while (!ids.empty()) {
      const auto count = std::min(ids.size(), static_cast<std::size_t>(max_forward_));
      forward(ids.first(count));
      ids = ids.subspan(count);
    }
  }

  [[nodiscard]] std::int64_t likeliest_next() const {
    if (length_ == 0) throw std::runtime_error("there is no text to continue. Give token ids.");
    return next_;
  }

 private:
  void forward(std::span<std::int64_t> ids) {
    const int count = static_cast<int>(ids.size());
    positions_.resize(ids.size());
    std::iota(positions_.begin(), positions_.end(), length_);
    const auto input_ids = from_blob(ids.data(), {1, count}, ScalarType::Long);
    const auto cache_position = from_blob(positions_.data(), {count}, ScalarType::Long);
    const auto outputs = checked(module_.forward({input_ids, cache_position}),
                                 "run the chunk at position " + std::to_string(length_));
    const auto& logits = outputs.front().toTensor();
    if (logits.scalar_type() != ScalarType::Float) {
      throw std::runtime_error("the logits are not float32. Export the model in that type.");
    }
    const auto last =
        std::span(logits.const_data_ptr<float>(), logits.numel()).last(logits.size(2));
    next_ = std::ranges::max_element(last) - last.begin();
    length_ += count;
    if (!logits_file_.is_open()) return;
    logits_file_.write(logits.const_data_ptr<char>(),
                       static_cast<std::streamsize>(logits.nbytes()));
    logits_file_.flush();
  }

  Module module_;
  std::int64_t max_forward_;
  std::int64_t length_ = 0;
  std::int64_t next_ = 0;
  std::vector<std::int64_t> positions_;
  std::ofstream logits_file_;
};

std::vector<std::int64_t> numbers_in(const std::string& text) {
  std::istringstream words(text);
  std::vector<std::int64_t> numbers;
  while (!(words >> std::ws).eof()) {
    if (!(words >> numbers.emplace_back()) || numbers.back() < 0) {
      throw std::runtime_error("expected whole numbers from 0, with spaces between them.");
    }
    if (words.eof()) break;
  }
  return numbers;
}

void run(const std::vector<std::string>& arguments) {
  const bool complete = arguments.size() == 2 || arguments.size() == 3;
  const auto new_tokens = numbers_in(complete ? arguments[1] : "");
  if (new_tokens.size() != 1) {
    throw std::runtime_error("usage: runner MODEL.pte NEW_TOKENS [LOGITS_FILE] < token ids");
  }
  Stream stream(arguments[0]);
  if (arguments.size() == 3) stream.write_logits_to(arguments[2]);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<std::int64_t> ids = numbers_in(line);
    stream.feed(ids);
  }
  for (std::int64_t left = new_tokens[0]; left > 0; --left) {
    std::int64_t id = stream.likeliest_next();
    std::cout << id << (left > 1 ? ' ' : '\n') << std::flush;
    if (left > 1) stream.feed({&id, 1});
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "runner: " << error.what() << '\n';
    return 1;
  }
}
