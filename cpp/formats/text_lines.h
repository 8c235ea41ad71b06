// Reads the text formats that have one record per line. Each is a TextLayout in format.h.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "formats/record.h"

namespace nnue::text_lines {

// Returns the internal units per centipawn in a position.
using ScoreScale = std::function<double(const Position&)>;

// Reads the record at `offset` and advances `offset` past its line, also if that is malformed.
// Returns false at the end of `text`. With `scale`, every format's scores are centipawns.
// Throws Malformed.
bool read_record(Format format, std::string_view text, size_t& offset, Record& record,
                 const ScoreScale& scale = {});

// Returns the length of the titles and the column header that precede the first record.
size_t measure_header(std::string_view head);

// Returns the format of the first valid record in `head`, the start of a file, or nothing if no
// line has a FEN. Throws Malformed, at the offset of the first invalid line, if none is valid or
// many are not.
std::optional<Format> detect_format(std::string_view head);

}  // namespace nnue::text_lines
