#include "formats/text_lines.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "chess/notation.h"
#include "formats/lichess_json.h"
#include "support/error.h"

namespace nnue::text_lines {
namespace {

// These four equal the constants of data_loader/scores.py and uci/units.py.
constexpr int kMate = 32000, kMaxMatePlies = 245, kMaxEvaluation = 31507;
constexpr double kDefaultUnitsPerCentipawn = 2.08;

constexpr int kMaxDetectionLines = 200;
constexpr std::string_view kUnicodeMinus = "\u2212";
constexpr std::string_view kUnicodeSpaces[] = {"\u00A0", "\uFEFF"};
constexpr std::pair<std::string_view, int> kResultsInPoints[] = {
    {"1.0", 1},     {"0.5", 0},  {"0.0", -1}, {"1", 1},    {"0", -1},   {"1-0", 1},
    {"1/2-1/2", 0}, {"0-1", -1}, {"1/2", 0},  {"1.00", 1}, {"0.50", 0}, {"0.00", -1}};

struct Fields {
  std::string_view fen, score, mate, result, moves;
};

bool is_csv_delimiter(char c) { return c == ',' || c == ';' || c == '\t'; }
bool is_padding(char c) { return c == ' ' || c == '"' || c == '|' || is_csv_delimiter(c); }

std::string_view trim_padding(std::string_view text) {
  for (;;) {
    while (!text.empty() && is_padding(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_padding(text.back())) text.remove_suffix(1);
    const size_t size = text.size();
    for (const std::string_view space : kUnicodeSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
    if (text.size() == size) return text;
  }
}

// Returns the letters of a column header in lower case: "fenevaluation" for "FEN,Evaluation".
std::string normalize_header(std::string_view line) {
  std::string letters;
  for (const char c : line) {
    if ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') letters += char(c | 0x20);
  }
  return letters;
}

// True also for a board that is damaged, so that it is reported and not skipped as a title.
bool contains_board(std::string_view line) { return std::ranges::count(line, '/') >= 5; }

bool is_blank_or_comment(std::string_view line) { return line.empty() || line[0] == '#'; }

// Concatenated files repeat their column header.
bool is_column_header(std::string_view line) {
  return (line[0] | 0x20) == 'f' && normalize_header(line).starts_with("fen") &&
         !contains_board(line);
}

// Skips a quoted value at the start of `text`.
size_t find_delimiter(std::string_view text, std::string_view delimiter) {
  return text.find(delimiter, text.starts_with('"') ? text.find('"', 1) : 0);
}

// Returns nothing if `line` does not have the layout's delimiters.
std::optional<Fields> split_columns(const TextLayout& layout, std::string_view line) {
  auto delimiters = layout.delimiters;
  if (delimiters[0] == ",") {
    const auto first = std::ranges::find_if(line, is_csv_delimiter);
    if (first == line.end()) return std::nullopt;
    delimiters.fill({first, first + 1});
    // pandas writes a row index before the first column.
    if (!contains_board({line.begin(), first})) line = trim_padding({first, line.end()});
  }
  Fields fields;
  for (size_t index = 0; index < layout.columns.size(); ++index) {
    const Column column = layout.columns[index];
    if (column == Column::kIgnored) return fields;
    const bool is_last = index == delimiters.size();
    const std::string_view delimiter = delimiters[index - is_last];
    const size_t end = find_delimiter(line, delimiter);
    const bool is_optional = is_last || layout.columns[index + 1] == Column::kIgnored;
    if (end == line.npos ? !is_optional : is_last) return std::nullopt;
    const std::string_view value = trim_padding(line.substr(0, end));
    if (column == Column::kFen) fields.fen = value;
    if (column == Column::kScore) fields.score = value;
    if (column == Column::kResult) fields.result = value;
    if (column == Column::kEmpty && !value.empty()) return std::nullopt;
    line = end == line.npos ? "" : line.substr(end + delimiter.size());
  }
  return fields;
}

std::optional<Fields> split_line(const TextLayout& layout, std::string_view line) {
  if (layout.json != line.starts_with('{')) return std::nullopt;
  if (!layout.json) return split_columns(layout, line);
  const auto evaluation = lichess_json::extract_evaluation(line);
  return Fields{evaluation.fen, evaluation.centipawns, evaluation.mate, {}, evaluation.moves};
}

int parse_signed(std::string_view word, std::string_view name, int min_value, int max_value) {
  if (!word.starts_with(kUnicodeMinus)) return parse_integer(word, name, min_value, max_value);
  return parse_integer("-" + std::string(word.substr(kUnicodeMinus.size())), name, min_value,
                       max_value);
}

int parse_result(const TextLayout& layout, std::string_view word) {
  if (layout.results_in_half_points) {  // "1.0" is a win elsewhere, so it must not pass as a draw
    if (word.size() != 1 || word[0] < '0' || word[0] > '2')
      reject_word(word, "a result: 0, 1 or 2");
    return word[0] - '1';
  }
  if (word.starts_with('[') && word.ends_with(']')) word = word.substr(1, word.size() - 2);
  for (const auto& [spelling, result] : kResultsInPoints) {
    if (word == spelling) return result;
  }
  reject_word(word, "a result: 1.0, 0.5, 0.0, 1-0, 1/2-1/2 or 0-1");
}

// `sign` converts the file's point of view to the side to move's.
int parse_score(const TextLayout& layout, Fields fields, int sign, const Position& position,
                const ScoreScale& scale) {
  if (layout.centipawns && fields.score.starts_with('#')) fields.mate = fields.score.substr(1);
  if (!fields.mate.empty()) {
    const int moves = sign * parse_signed(fields.mate, "a mate distance", -65535, 65535);
    const int score = kMate - std::min(2 * std::abs(moves) - (moves > 0), kMaxMatePlies);
    return moves > 0 ? score : -score;
  }
  int value = 0;
  if (layout.centipawns) {
    value = sign * parse_signed(fields.score, "a whole number of centipawns", -1000000, 1000000);
  } else {
    value = std::min(sign * parse_signed(fields.score, "a whole score", -32768, 32767), 32767);
    if (!scale || std::abs(value) > kMaxEvaluation) return value;
  }
  const double score = value * (scale ? scale(position) : kDefaultUnitsPerCentipawn);
  return int(std::lrint(std::clamp<double>(score, -kMaxEvaluation, kMaxEvaluation)));
}

Record parse_fields(Format format, Fields fields, const ScoreScale& scale) {
  const TextLayout& layout = traits(format).layout;
  Record record;
  record.position = parse_fen(fields.fen, record.full_move, /*require_four_fields=*/false);
  const int sign = record.position.black && !layout.stm_relative ? -1 : 1;
  record.begin_game(record.full_move, 0);
  if (has_results(format)) {
    record.result = int8_t(sign * parse_result(layout, fields.result));
  } else {
    record.ply = Record::kNoResultPly;
  }
  record.score = has_scores(format)
                     ? int16_t(parse_score(layout, fields, sign, record.position, scale))
                     : Record::kNoScore;
  if (const std::string_view move = take_word(fields.moves); !move.empty()) {
    record.set_move(parse_move(move, record.position));
  }
  return record;
}

Record parse_line(Format format, std::string_view line, const ScoreScale& scale) {
  const TextLayout& layout = traits(format).layout;
  const auto fields = split_line(layout, line);
  if (!fields) throw Malformed("the line is not " + std::string(layout.description));
  return parse_fields(format, *fields, scale);
}

// parse_fen skips further words as EPD operations, but here they are columns of another layout.
void require_bare_fen(std::string_view fen) {
  if (fen.find('|') != fen.npos) reject_word("|", "part of a FEN");
  for (int field = 0; field < 6; ++field) take_word(fen);
  if (const auto word = take_word(fen); !word.empty()) reject_word(word, "part of a FEN");
}

// Throws Malformed with the error of the first format whose delimiters `line` has.
Format match_line(std::string_view line, std::string_view header) {
  std::string cause, descriptions;
  for (const FormatTraits& row : kFormats) {
    if (!has_line_records(row.format)) continue;
    descriptions += (descriptions.empty() ? "" : "; ") + std::string(row.layout.description);
    if (!header.starts_with(row.layout.required_header)) continue;
    try {
      if (const auto fields = split_line(row.layout, line)) {
        if (row.layout.bare_fen) require_bare_fen(fields->fen);
        parse_fields(row.format, *fields, {});
        return row.format;
      }
    } catch (const Malformed& error) {
      if (cause.empty())
        cause = error.what() + (" (in " + std::string(row.layout.description) + ")");
    }
  }
  throw Malformed(cause.empty() ? "the line has none of these layouts: " + descriptions : cause);
}

}  // namespace

bool read_record(Format format, std::string_view text, size_t& offset, Record& record,
                 const ScoreScale& scale) {
  while (offset < text.size()) {
    const size_t line_offset = offset;
    const std::string_view line = trim_padding(take_line(text, offset));
    if (is_blank_or_comment(line) || is_column_header(line)) continue;
    try {
      record = parse_line(format, line, scale);
    } catch (const Malformed& error) {
      throw Malformed(error.what(), line_offset);
    }
    return true;
  }
  return false;
}

size_t measure_header(std::string_view head) {
  size_t length = 0;
  for (size_t offset = 0; offset < head.size();) {
    const std::string_view line = trim_padding(take_line(head, offset));
    if (is_blank_or_comment(line)) continue;
    if (contains_board(line)) return length;
    length = offset;
  }
  return 0;
}

std::optional<Format> detect_format(std::string_view head) {
  std::string header;
  std::optional<Format> format;
  std::optional<Malformed> first_error;
  int line_count = 0, error_count = 0;
  for (size_t offset = 0; offset < head.size() && line_count < kMaxDetectionLines;) {
    const size_t line_offset = offset;
    const std::string_view line = trim_padding(take_line(head, offset));
    if (is_blank_or_comment(line)) continue;
    if (is_column_header(line)) header = normalize_header(line);
    if (!contains_board(line)) continue;
    ++line_count;
    try {
      if (!format) format = match_line(line, header);
      parse_line(*format, line, {});
    } catch (const Malformed& error) {
      if (!error_count++) first_error.emplace(error.what(), line_offset);
    }
  }
  // Frequent errors indicate another layout, in which the valid lines would be misread.
  if (first_error && (!format || error_count > 2 + line_count / 20)) throw *first_error;
  return format;
}

}  // namespace nnue::text_lines
