// bulletformat: records of 32 bytes, in which the side to move is White. They have no move and no
// ply, and their order says nothing about games.
#pragma once

#include <string>

#include "formats/nibbles.h"
#include "formats/record.h"

namespace nnue::bullet {

constexpr size_t kRecordBytes = traits(Format::kBullet).record_bytes;

void write(std::string& out, const Record& record);

template <class Visit>
[[gnu::always_inline]] inline void decode(Bytes payload, Visit&& visit) {
  for (size_t at = 0; at + kRecordBytes <= payload.size(); at += kRecordBytes) {
    const uint8_t* bytes = payload.data() + at;
    Record r;
    r.position = read_marlin_board(bytes, false, at);
    r.score = load<int16_t>(bytes + 24);
    r.result = read_marlin_result(bytes[26], at);
    visit(r, true);
  }
}

}  // namespace nnue::bullet
