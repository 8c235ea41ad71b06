#include "formats/lichess_json.h"

#include <algorithm>

#include "chess/notation.h"
#include "support/error.h"

namespace nnue::lichess_json {
namespace {

enum Nesting { kPosition = 1, kSearch, kVariation };  // the number of enclosing objects

bool is_scalar_character(char c) {
  return c > ' ' && c != ',' && c != ':' && c != '[' && c != ']' && c != '{' && c != '}';
}

// Removes the string or scalar at the start of `text`, and returns it without quotes or unescaping.
std::string_view take_token(std::string_view& text) {
  if (text[0] != '"') {
    const std::string_view token(text.begin(), std::ranges::find_if_not(text, is_scalar_character));
    text.remove_prefix(token.size());
    return token;
  }
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  if (end >= text.size()) throw Malformed("truncated: a JSON string has no closing quote");
  const std::string_view token = text.substr(1, end - 1);
  text.remove_prefix(end + 1);
  return token;
}

}  // namespace

Evaluation extract_evaluation(std::string_view line) {
  Evaluation deepest, current;
  std::string_view fen, token, key;
  int nesting = 0, variation_count = 0, depth = 0, max_depth = -1;
  do {
    if (line.empty()) throw Malformed("truncated: a JSON object has no closing brace");
    const char next = line[0];
    if (is_scalar_character(next)) {
      token = take_token(line);
      if (nesting == kPosition && key == "fen") fen = token;
      if (nesting == kSearch && key == "depth") depth = parse_integer(token, "a depth", 0, 65535);
      if (nesting == kVariation && variation_count == 1) {
        if (key == "cp") current.centipawns = token;
        if (key == "mate") current.mate = token;
        if (key == "line") current.moves = token;
      }
      key = {};
      continue;
    }
    line.remove_prefix(1);
    if (next == ':') {
      key = token;
    } else if (next == '{') {
      key = {};
      if (++nesting == kSearch) current = {}, variation_count = depth = 0;
      variation_count += nesting == kVariation;
    } else if (next == '}') {
      if (nesting-- == kSearch && variation_count && depth > max_depth) {
        deepest = current, max_depth = depth;
      }
    } else if (next > ' ') {
      key = {};
    }
  } while (nesting);
  if (!take_word(line).empty()) throw Malformed("text follows the line's JSON object");
  for (std::string_view* value : {&deepest.centipawns, &deepest.mate, &deepest.moves}) {
    if (*value == "null") *value = {};
  }
  if (fen.empty() || (deepest.centipawns.empty() && deepest.mate.empty())) {
    throw Malformed("expected the keys 'fen' and 'evals', with 'cp' or 'mate' under 'pvs'");
  }
  deepest.fen = fen;
  return deepest;
}

}  // namespace nnue::lichess_json
