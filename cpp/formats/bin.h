// .bin: records of 40 bytes, the position as a bit stream of 256.
#pragma once

#include <string>

#include "formats/record.h"
#include "support/bytes.h"

namespace nnue::bin {

constexpr size_t kRecordBytes = traits(Format::kBin).record_bytes;

// Throws Malformed at `offset`.
Record read(const uint8_t* bytes, size_t offset);
void write(std::string& out, const Record& record);

}  // namespace nnue::bin
