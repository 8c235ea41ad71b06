#pragma once

#include "formats/record.h"
#include "support/bytes.h"

namespace nnue {

// What training needs of a record. Positions stay in this form until their batch is built.
struct Sample {
  static constexpr int8_t kNoResult = -3;  // of a position that is not from a game

  Sample() = default;
  [[gnu::always_inline]] explicit Sample(const Record& r)
      : boards{r.position.us, r.position.k0, r.position.k1, r.position.k2},
        score(r.score),
        result(r.result),
        black(r.position.black) {}

  // Without castling rights, an en passant square or a clock.
  Position position() const {
    return {.us = boards[0],
            .them = occupied() ^ boards[0],
            .k0 = boards[1],
            .k1 = boards[2],
            .k2 = boards[3],
            .black = black};
  }
  Bitboard occupied() const { return boards[1] | boards[2] | boards[3]; }
  Bitboard kings() const { return boards[2] & boards[3]; }
  Bitboard pawns() const { return boards[1] & ~boards[2] & ~boards[3]; }
  Bitboard queens() const { return boards[1] & boards[3]; }
  Bitboard rooks_and_queens() const { return boards[3] & ~boards[2]; }
  bool is_sound() const {
    return count(kings()) == 2 && count(kings() & boards[0]) == 1 && !(kings() & boards[1]) &&
           !(boards[0] & ~occupied()) && count(occupied()) <= 32 && load<uint8_t>(&black) < 2;
  }

  Bitboard boards[4];  // the mover's pieces, then the three bits of each square's Kind
  int16_t score;
  int8_t result;
  bool black;
  uint32_t unused = 0;  // no padding, so that equal samples have equal bytes
};

}  // namespace nnue
