// Most formats store a board as its occupancy and then a nibble for each piece, lowest first.
#pragma once

#include <string>

#include "chess/position.h"
#include "support/bytes.h"
#include "support/error.h"

namespace nnue {

// The nibbles' four bits as bitboards, so that no branch depends on a piece.
struct Nibbles {
  // Reads 16 bytes. Throws Malformed at `offset`.
  [[gnu::always_inline]] Nibbles(Bitboard occupied, const uint8_t* bytes, size_t offset = 0) {
    if (count(occupied) > 32) throw Malformed("a position has more than 32 pieces", offset);
    const uint64_t halves[] = {load<uint64_t>(bytes), load<uint64_t>(bytes + 8)};
#ifdef __BMI2__
    if (kFastPext) {
      const auto plane = [&](int n) {
        const uint64_t mask = uint64_t(0x1111111111111111) << n;
        return _pdep_u64(_pext_u64(halves[0], mask) | _pext_u64(halves[1], mask) << 16, occupied);
      };
      n0 = plane(0), n1 = plane(1), n2 = plane(2), n3 = plane(3);
      return;
    }
#endif
    Bitboard rest = occupied;
    for (uint64_t nibbles : halves) {
      for (int i = 0; i < 16 && rest; ++i, nibbles >>= 4, rest &= rest - 1) {
        const Bitboard square = rest & -rest;
        n0 |= square & -(nibbles & 1), n1 |= square & -(nibbles >> 1 & 1);
        n2 |= square & -(nibbles >> 2 & 1), n3 |= square & -(nibbles >> 3 & 1);
      }
    }
  }

  Bitboard n0 = 0, n1 = 0, n2 = 0, n3 = 0;
};

// Appends 16 bytes, with nibble_at(square) for each occupied square.
template <class NibbleAt>
void append_nibbles(std::string& out, Bitboard occupied, NibbleAt&& nibble_at) {
  char nibbles[16] = {};
  for (unsigned i = 0; occupied; occupied &= occupied - 1, ++i) {
    nibbles[i / 2] |= char(nibble_at(lowest(occupied)) << 4 * (i % 2));
  }
  out.append(nibbles, sizeof nibbles);
}

// The first 24 bytes of a bulletformat or marlinformat record. A nibble is Kind - 1, or 6 for a
// rook with a castling right, plus 8 for Black. Throws Malformed at `offset`.
[[gnu::always_inline]] inline Position read_marlin_board(const uint8_t* bytes, bool black_moves,
                                                         size_t offset) {
  const auto occupied = load<Bitboard>(bytes);
  const auto [n0, n1, n2, black] = Nibbles(occupied, bytes + 8, offset);
  if (n0 & n1 & n2) throw Malformed("a position has an unknown piece", offset);
  Position p;
  p.black = black_moves;
  p.us = black_moves ? black : occupied ^ black;
  p.them = occupied ^ p.us;
  p.castling = n1 & n2;
  p.k0 = occupied & ~n0 & ~p.castling;
  p.k1 = (n0 ^ n1) & ~p.castling;
  p.k2 = n2 | (n0 & n1);
  if (!p.has_both_kings()) throw Malformed("a position does not have one king a side", offset);
  if (p.castling) p.keep_possible_castling();
  return p;
}

// bulletformat and marlinformat count 0 for a loss, 1 for a draw and 2 for a win.
inline int8_t read_marlin_result(uint8_t code, size_t offset) {
  if (code > 2) throw Malformed("a result is not a win, draw or loss", offset);
  return int8_t(code - 1);
}

}  // namespace nnue
