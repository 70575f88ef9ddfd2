#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "core/range.h"

// As much JSON as a header needs.
namespace sinkwell::saved {

bool is_utf8(std::string_view text);

/// `text` as a JSON string.
std::string json_string(std::string_view text);

/// Puts JSON values, or an object's members, between brackets or braces.
class JsonList {
 public:
  explicit JsonList(char open) : text_(1, open) {}
  JsonList& add(std::string_view value);
  JsonList& add(std::string_view key, std::string_view value);
  [[nodiscard]] std::string text() const { return text_ + (text_[0] == '[' ? ']' : '}'); }

 private:
  std::string text_;
};

/// A file's text as a message may show it: quoted, short, and in printable ASCII.
std::string shown(std::string_view text);

/// Strict JSON, read by a caller who knows what comes next. So nesting is only as deep as the
/// caller's own code, and nothing is kept that it did not ask for. Throws FormatError.
class JsonReader {
 public:
  /// `what` names the text in messages.
  JsonReader(std::string_view text, std::string_view what);

  /// Calls `member` with each key, which then reads the value. A key may come only once.
  void object(FunctionRef<void(const std::string&)> member);
  void array(FunctionRef<void()> item);
  std::string string();
  /// From 0 to 2^63 - 1.
  Index count();
  double number();
  bool boolean();
  /// Whether a null came next, which has then been read.
  bool null() { return take("null"); }
  bool at_array();
  void end();

  /// How many bytes have been read.
  [[nodiscard]] std::size_t offset() const { return at_; }
  [[noreturn]] void fail(std::string_view expected) const;

 private:
  void skip_space();
  bool take(std::string_view token);
  void expect(std::string_view token);
  std::string_view numeral();
  void unescape(std::string& text);
  unsigned code_unit();

  std::string_view text_;
  std::string_view what_;
  std::size_t at_ = 0;
};

}  // namespace sinkwell::saved
