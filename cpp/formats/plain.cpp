#include "formats/plain.h"

#include <algorithm>
#include <array>

#include "chess/notation.h"
#include "support/error.h"

namespace nnue::plain {
namespace {

enum Key : size_t { kFen, kMove, kScore, kPly, kResult, kEnd, kUnknown };
constexpr std::array<std::string_view, 6> kKeys = {"fen", "move", "score", "ply", "result", "e"};

struct Line {
  Key key = kUnknown;
  std::string_view value;
  size_t offset = 0;
};

Line read_line(std::string_view text, size_t& offset) {
  Line line{kUnknown, {}, offset};
  line.value = take_line(text, offset);
  const std::string_view word = take_word(line.value);
  const auto matches = [&](std::string_view key) {
    return std::ranges::equal(word, key, [](char a, char b) { return (a | 0x20) == b; });
  };
  line.key = Key(std::ranges::find_if(kKeys, matches) - kKeys.begin());
  return line;
}

void parse(const Line& line, Record& r) try {
  if (line.key == kFen) {
    r.position = parse_fen(line.value, r.full_move);
    r.full_move = wrap_full_move(r.full_move);
    return;
  }
  const std::string_view word = only_word(line.value);
  if (line.key == kMove) r.move = parse_move(word, r.position);
  if (line.key == kScore) r.score = int16_t(parse_integer(word, "a score", -32768, 32767, true));
  if (line.key == kPly) r.ply = uint16_t(parse_integer(word, "a ply", 0, 65535));
  if (line.key == kResult) r.result = int8_t(parse_integer(word, "a result", -1, 1));
} catch (const Malformed& error) {
  throw Malformed(error.what(), line.offset);
}

}  // namespace

bool read(std::string_view text, size_t& offset, Record& record) {
  std::array<Line, kEnd> lines;
  size_t first = text.npos;
  while (offset < text.size()) {
    const Line line = read_line(text, offset);
    if (line.key == kUnknown) continue;
    first = std::min(first, line.offset);
    if (line.key != kEnd) {
      if (lines[line.key].key != kUnknown) {
        throw Malformed("a second '" + std::string(kKeys[line.key]) + "' comes before the line 'e'",
                        line.offset);
      }
      lines[line.key] = line;
      continue;
    }
    for (size_t key = 0; key < kEnd; ++key) {
      if (lines[key].key == kUnknown) {
        throw Malformed("the record that ends here has no '" + std::string(kKeys[key]) + "'",
                        line.offset);
      }
      parse(lines[key], record);
    }
    return true;
  }
  if (first != text.npos) throw Malformed("truncated: the last record has no line 'e'", first);
  return false;
}

size_t first_record_end(std::string_view text) {
  size_t offset = 0;
  take_line(text, offset);
  while (offset < text.size()) {
    if (read_line(text, offset).key == kEnd && ends_line(text[offset - 1])) return offset;
  }
  return text.npos;
}

void write(std::string& out, const Record& record) {
  out += "fen ";
  write_fen(out, record.position, record.full_move);
  out += "\nmove ";
  write_move(out, record.move);
  out += "\nscore ";
  write_integer(out, record.score);
  out += "\nply ";
  write_integer(out, record.ply);
  out += "\nresult ";
  write_integer(out, record.result);
  out += "\ne\n";
}

}  // namespace nnue::plain
