#include "formats/text_converter.h"

#include <algorithm>

#include "chess/notation.h"
#include "formats/text_lines.h"

namespace nnue {

InputError add_line_number(const Malformed& error, std::string_view text, uint64_t line_count) {
  line_count += uint64_t(std::ranges::count(text.substr(0, error.offset), '\n'));
  return InputError("line " + std::to_string(line_count + 1) + ": " + error.what());
}

double TextConverter::get_cached_scale(const Position& position) {
  unsigned key = 0;
  for (unsigned kind = kPawn; kind <= kQueen; ++kind) key = 32 * key + count(position.pieces(kind));
  if (const auto cached = scales_.find(key); cached != scales_.end()) return cached->second;
  std::string fen;
  write_fen(fen, position, 1);
  return scales_[key] = get_scale_(fen);
}

std::string TextConverter::convert_lines(std::string_view text) {
  text_lines::ScoreScale scale;
  if (get_scale_) scale = [this](const Position& position) { return get_cached_scale(position); };
  std::string output;
  Record record;
  for (size_t offset = line_count_ ? 0 : text_lines::measure_header(text);;) {
    try {
      if (!text_lines::read_record(source_, text, offset, record, scale)) break;
    } catch (const Malformed& error) {
      if (!skip_damaged_) throw add_line_number(error, text, line_count_);
      ++damaged_count;
      continue;
    }
    try {
      position_count += writer_.write(output, record);
    } catch (const Malformed& error) {
      throw add_line_number(Malformed(error.what(), offset - 1), text, line_count_);
    }
  }
  line_count_ += uint64_t(std::ranges::count(text, '\n'));
  return output;
}

std::string TextConverter::finish() {
  std::string output;
  writer_.finish(output);
  return output;
}

}  // namespace nnue
