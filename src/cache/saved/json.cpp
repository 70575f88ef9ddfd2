#include "cache/saved/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <system_error>

#include "core/float_mode.h"
#include "core/refusal.h"

namespace sinkwell::saved {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";

bool is_surrogate(unsigned code) { return code >= 0xd800 && code < 0xe000; }

void append_utf8(std::string& text, unsigned code) {
  const unsigned more =
      (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(std::array{0U, 0xc0U, 0xe0U, 0xf0U}[more] | code >> 6 * more);
  for (unsigned i = more; i-- > 0;) text += static_cast<char>(0x80U | (code >> 6 * i & 0x3fU));
}

/// Whether all of `text` is a `Number` that fits.
template <class Number, class... Base>
bool parse(std::string_view text, Number& number, Base... base) {
  const char* first = std::to_address(text.begin());
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(first, last, number, base...);
  return error == std::errc{} && end == last;
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    unsigned code = static_cast<unsigned char>(text[at++]);
    if (code < 0x80) continue;
    const unsigned more = 1 + (code >= 0xe0 ? 1 : 0) + (code >= 0xf0 ? 1 : 0);
    if (code < 0xc0 || code >= 0xf8 || more > text.size() - at) return false;
    code &= 0x3fU >> more;
    for (unsigned i = 0; i < more; ++i) {
      const unsigned next = static_cast<unsigned char>(text[at++]);
      if (next >> 6U != 2) return false;
      code = code << 6U | (next & 0x3fU);
    }
    const unsigned least = std::array{0x80U, 0x800U, 0x10000U}[more - 1];
    if (code < least || code > 0x10ffff || is_surrogate(code)) return false;
  }
  return true;
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20) {
      json += {'\\', 'u', '0', '0', kHex[code / 16], kHex[code % 16]};
      continue;
    }
    if (letter == '"' || letter == '\\') json += '\\';
    json += letter;
  }
  return json + '"';
}

JsonList& JsonList::add(std::string_view value) {
  if (text_.size() > 1) text_ += ',';
  text_ += value;
  return *this;
}

JsonList& JsonList::add(std::string_view key, std::string_view value) {
  add(json_string(key));
  (text_ += ':') += value;
  return *this;
}

std::string shown(std::string_view text) {
  constexpr std::size_t kMost = 60;
  std::string safe = "'";
  for (const char letter : text.substr(0, kMost)) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= 0x20 && code < 0x7f) {
      safe += letter;
    } else {
      safe += {'\\', 'x', kHex[code / 16], kHex[code % 16]};
    }
  }
  return safe + (text.size() > kMost ? "...'" : "'");
}

JsonReader::JsonReader(std::string_view text, std::string_view what) : text_(text), what_(what) {
  if (!is_utf8(text)) refuse<FormatError>("is damaged: ", what, " is not UTF-8.");
}

void JsonReader::fail(std::string_view expected) const {
  refuse<FormatError>("is damaged: at byte ", at_, " of ", what_, ", expected ", expected,
                      " but found ", at_ < text_.size() ? shown(text_.substr(at_, 12)) : "the end",
                      ".");
}

void JsonReader::skip_space() {
  at_ = std::min(text_.find_first_not_of(" \t\n\r", at_), text_.size());
}

bool JsonReader::take(std::string_view token) {
  skip_space();
  if (!text_.substr(at_).starts_with(token)) return false;
  at_ += token.size();
  return true;
}

void JsonReader::expect(std::string_view token) {
  if (!take(token)) fail(shown(token));
}

void JsonReader::end() {
  skip_space();
  if (at_ < text_.size()) fail("the end");
}

void JsonReader::object(FunctionRef<void(const std::string&)> member) {
  expect("{");
  if (take("}")) return;
  std::set<std::string> keys;
  do {
    const auto [key, is_new] = keys.insert(string());
    if (!is_new) refuse<FormatError>("is damaged: ", what_, " has ", shown(*key), " twice.");
    expect(":");
    member(*key);
  } while (take(","));
  expect("}");
}

bool JsonReader::at_array() {
  skip_space();
  return text_.substr(at_).starts_with('[');
}

void JsonReader::array(FunctionRef<void()> item) {
  expect("[");
  if (take("]")) return;
  do {
    item();
  } while (take(","));
  expect("]");
}

std::string JsonReader::string() {
  expect("\"");
  std::string text;
  while (true) {
    if (at_ == text_.size() || static_cast<unsigned char>(text_[at_]) < 0x20) {
      fail("the rest of a string");
    }
    const char letter = text_[at_++];
    if (letter == '"') return text;
    if (letter == '\\') {
      unescape(text);
    } else {
      text += letter;
    }
  }
}

void JsonReader::unescape(std::string& text) {
  constexpr std::string_view kNames = "\"\\/bfnrt";
  constexpr std::string_view kLetters = "\"\\/\b\f\n\r\t";
  const std::size_t known = at_ < text_.size() ? kNames.find(text_[at_]) : std::string_view::npos;
  if (known != std::string_view::npos) {
    text += kLetters[known];
    ++at_;
    return;
  }
  unsigned code = code_unit();
  if (is_surrogate(code)) {
    if (code >= 0xdc00 || !text_.substr(at_).starts_with('\\')) fail("a whole surrogate pair");
    ++at_;
    const unsigned low = code_unit();
    if (low < 0xdc00 || !is_surrogate(low)) fail("a whole surrogate pair");
    code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
  }
  append_utf8(text, code);
}

unsigned JsonReader::code_unit() {
  const std::string_view escape = text_.substr(at_, 5);
  unsigned code = 0;
  if (escape.size() < 5 || escape[0] != 'u' || !parse(escape.substr(1), code, 16)) {
    fail("an escape");
  }
  at_ += escape.size();
  return code;
}

std::string_view JsonReader::numeral() {
  skip_space();
  const std::size_t first = at_;
  const auto one_of = [this](std::string_view letters) {
    const bool found = at_ < text_.size() && letters.find(text_[at_]) != std::string_view::npos;
    at_ += found ? 1 : 0;
    return found;
  };
  const auto digits = [&] {
    const std::size_t start = at_;
    at_ = std::min(text_.find_first_not_of(kHex.substr(0, 10), at_), text_.size());
    if (at_ == start) fail("a digit");
  };
  one_of("-");
  if (!one_of("0")) digits();
  if (one_of(".")) digits();
  if (one_of("eE")) {
    one_of("+-");
    digits();
  }
  return text_.substr(first, at_ - first);
}

Index JsonReader::count() {
  const std::string_view text = numeral();
  Index value = 0;
  if (text[0] != '-' && parse(text, value)) return value;
  at_ -= text.size();
  fail("an integer from 0 to 2^63 - 1");
}

double JsonReader::number() {
  const StandardFloatMode mode;
  const std::string_view text = numeral();
  double value = 0;
  if (parse(text, value)) return value;
  at_ -= text.size();
  fail("a number within float64");
}

bool JsonReader::boolean() {
  if (take("true")) return true;
  if (!take("false")) fail("true or false");
  return false;
}

}  // namespace sinkwell::saved
