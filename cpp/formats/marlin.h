// marlinformat: records of 32 bytes without a move. Scores and results are White's. A viriformat
// game begins with one.
#pragma once

#include <string>

#include "formats/record.h"

namespace nnue::marlin {

constexpr size_t kRecordBytes = traits(Format::kMarlin).record_bytes;

// Throws Malformed at `offset`.
Record read(const uint8_t* bytes, size_t offset);
void write(std::string& out, const Record& record);

// The 24 bytes that read_marlin_board reads.
void write_board(std::string& out, const Position& position);

}  // namespace nnue::marlin
