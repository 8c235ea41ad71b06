// Converts text with one record per line as it streams in, so the source may be compressed.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "formats/data_file.h"

namespace nnue {

class TextConverter {
 public:
  // Returns the internal units per centipawn for a FEN. It is called once per set of piece counts.
  using ScaleCallback = std::function<double(const std::string&)>;

  TextConverter(Format source, Format target, bool skip_damaged, ScaleCallback get_scale)
      : source_(source),
        writer_(target),
        skip_damaged_(skip_damaged),
        get_scale_(std::move(get_scale)) {}

  // Takes the next whole lines, and returns encoded records. An InputError names the line.
  std::string convert_lines(std::string_view text);
  std::string finish();

  uint64_t position_count = 0, damaged_count = 0;

 private:
  double get_cached_scale(const Position& position);

  Format source_;
  DataWriter writer_;
  bool skip_damaged_;
  ScaleCallback get_scale_;
  std::unordered_map<unsigned, double> scales_;
  uint64_t line_count_ = 0;
};

// Returns `error` with the number of the line at its offset. `text` follows `line_count` lines.
InputError add_line_number(const Malformed& error, std::string_view text, uint64_t line_count = 0);

}  // namespace nnue
