// .plain: a line each for fen, move, score, ply and result, in any order, and then the line "e".
#pragma once

#include <string>
#include <string_view>

#include "formats/record.h"
#include "support/bytes.h"

namespace nnue::plain {

// Reads the record at `offset` and moves past it; false at the end. Throws Malformed.
bool read(std::string_view text, size_t& offset, Record& record);
void write(std::string& out, const Record& record);

// The offset just past the first whole "e" line of `text`, which may begin mid-line; else npos.
size_t first_record_end(std::string_view text);

}  // namespace nnue::plain
