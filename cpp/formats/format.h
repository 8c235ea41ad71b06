// The data formats, and what each can hold. Their file extensions are in data_loader/formats.py.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

namespace nnue {

enum class Format {
  kBinpack,
  kBin,
  kPlain,
  kBullet,
  kViri,
  kMarlin,
  kBulletText,
  kCChessCsv,
  kBracketResultEpd,
  kBracketEpd,
  kResultEpd,
  kEvaluationCsv,
  kLichessJsonl
};

enum class Column { kEmpty, kFen, kScore, kResult, kIgnored };

// How a text format with one record per line spells a record.
struct TextLayout {
  std::string_view description = {};  // for error messages; empty for all other formats
  std::array<Column, 3> columns = {};
  std::array<std::string_view, 2> delimiters = {};  // "," also matches a semicolon or a tab
  std::string_view required_header = {};  // a prefix of the header's letters, in lower case
  bool bare_fen = false;                  // no EPD operations follow the FEN
  bool json = false;                      // the columns are the values of a Lichess JSON object
  bool stm_relative = false;              // otherwise score and result are White's
  bool results_in_half_points = false;    // 0, 1 and 2
  bool centipawns = false;                // otherwise internal units; a mate in moves may be #N
};

struct FormatTraits {
  Format format;
  const char* name;
  size_t record_bytes = 0;  // 0 where records vary in length
  bool moves = false, plies = false;
  bool marks_games = false;  // if not, plies and results have to show where games begin
  bool chess960 = false;     // castling with king and rook on any files
  bool text = false, writable = false;
  TextLayout layout = {};
};

// clang-format off
constexpr FormatTraits kFormats[] = {
    // format             name            bytes moves  plies  games  960    text   writable
    {Format::kBinpack,    "binpack",      0,    true,  true,  false, false, false, true},
    {Format::kBin,        "bin",          40,   true,  true,  false, false, false, true},
    {Format::kPlain,      "plain",        0,    true,  true,  false, false, true,  true},
    {Format::kBullet,     "bulletformat", 32,   false, false, false, false, false, true},
    {Format::kViri,       "viriformat",   0,    true,  true,  true,  true,  false, true},
    {Format::kMarlin,     "marlinformat", 32,   false, true,  false, true,  false, true},
    // Detection tries the following in this order.
    {Format::kBulletText, "bullet_text",  0,    false, true,  false, true,  true,  false,
     {.description = "FEN | score | result",
      .columns = {Column::kFen, Column::kScore, Column::kResult}, .delimiters = {"|", "|"}}},
    {Format::kCChessCsv,  "c_chess_csv",  0,    false, true,  false, true,  true,  false,
     {.description = "FEN,score,result",
      .columns = {Column::kFen, Column::kScore, Column::kResult}, .delimiters = {",", ","},
      .stm_relative = true, .results_in_half_points = true}},
    {Format::kBracketResultEpd, "bracket_result_epd",
                                          0,    false, true,  false, true,  true,  false,
     {.description = "FEN [result]",
      .columns = {Column::kFen, Column::kResult, Column::kEmpty}, .delimiters = {"[", "]"},
      .bare_fen = true}},
    {Format::kBracketEpd, "bracket_epd",  0,    false, true,  false, true,  true,  false,
     {.description = "FEN [result] score",
      .columns = {Column::kFen, Column::kResult, Column::kScore}, .delimiters = {"[", "]"},
      .bare_fen = true}},
    {Format::kResultEpd,  "result_epd",   0,    false, false, false, true,  true,  false,
     {.description = "EPD c9 \"result\"",
      .columns = {Column::kFen, Column::kResult, Column::kIgnored}, .delimiters = {"c9 ", ";"}}},
    {Format::kEvaluationCsv, "evaluation_csv",
                                          0,    false, true,  false, true,  true,  false,
     {.description = "FEN,centipawns below the header FEN,Evaluation",
      .columns = {Column::kFen, Column::kScore, Column::kIgnored}, .delimiters = {",", ","},
      .required_header = "feneval", .centipawns = true}},
    {Format::kLichessJsonl, "lichess_jsonl",
                                          0,    true,  true,  false, true,  true,  false,
     {.description = "a JSON object of Lichess's evaluations",
      .columns = {Column::kFen, Column::kScore}, .json = true, .centipawns = true}},
};
// clang-format on

constexpr const FormatTraits& traits(Format format) { return kFormats[size_t(format)]; }
constexpr bool has_moves(Format format) { return traits(format).moves; }
constexpr bool has_plies(Format format) { return traits(format).plies; }
constexpr bool has_line_records(Format format) {
  return !traits(format).layout.description.empty();
}
constexpr bool has_column(Format format, Column column) {
  return std::ranges::count(traits(format).layout.columns, column) > 0;
}
constexpr bool has_scores(Format format) {
  return !has_line_records(format) || has_column(format, Column::kScore);
}
constexpr bool has_results(Format format) {
  return !has_line_records(format) || has_column(format, Column::kResult);
}
constexpr bool stores_games_in_pieces(Format format) {
  return has_plies(format) && !traits(format).marks_games;
}

}  // namespace nnue
