#pragma once

#include <vector>

#include "chess/bitboard.h"

namespace nnue {

// Where pieces can go, with pins and checks disregarded.
class Attacks {
 public:
  Attacks();

  Bitboard knight(unsigned square) const { return knight_[square]; }
  Bitboard king(unsigned square) const { return king_[square]; }
  static Bitboard pawn(bool black, Bitboard pawns) { return beside(ahead(black, pawns)); }
  Bitboard bishop(unsigned square, Bitboard occupied) const {
    return slide(lines_[square][0], occupied) | slide(lines_[square][1], occupied);
  }
  Bitboard rook(unsigned square, Bitboard occupied) const {
    return slide(lines_[square][2], occupied) | slide(lines_[square][3], occupied);
  }

  // The destinations of any piece, captures of either colour included; no castling or en passant.
  // The kind of the next mover cannot be predicted, so the fast form does not branch on it.
  [[gnu::always_inline]] Bitboard reach(unsigned kind, bool black, unsigned square,
                                        Bitboard occupied) const {
#ifdef __BMI2__
    if (kFastPext) {
      const Lookup* lookup = lookups_[black][kind][square];
      return lookup[0].table[_pext_u64(occupied, lookup[0].mask)] |
             lookup[1].table[_pext_u64(occupied, lookup[1].mask)] |
             lookup[2].table[_pext_u64(occupied, lookup[2].mask)];
    }
#endif
    return straight(kind, black, square, occupied) | other(kind, black, square, occupied);
  }

 private:
  struct Line {
    Bitboard below, above;
  };
  struct Lookup {
    Bitboard mask;
    const Bitboard* table;
  };

  static Bitboard ahead(bool black, Bitboard b) { return black ? b >> 8 : b << 8; }

  // Subtracting the nearest blocker below from the blockers above flips all bits between them.
  static Bitboard slide(const Line& line, Bitboard occupied) {
    const Bitboard above = line.above & occupied;
    const Bitboard nearest_below = std::bit_floor((line.below & occupied) | 1);
    return (line.below | line.above) & (above ^ (above - nearest_below));
  }

  Bitboard straight(unsigned kind, bool black, unsigned square, Bitboard occupied) const {
    if (kind == kRook || kind == kQueen) return rook(square, occupied);
    if (kind != kPawn) return 0;
    const Bitboard one = ahead(black, bit(square)) & ~occupied;
    return square / 8 == (black ? 6 : 1) ? one | (ahead(black, one) & ~occupied) : one;
  }

  Bitboard other(unsigned kind, bool black, unsigned square, Bitboard occupied) const {
    if (kind == kBishop || kind == kQueen) return bishop(square, occupied);
    if (kind == kPawn) return pawn(black, bit(square)) & occupied;
    return kind == kKnight ? knight_[square] : kind == kKing ? king_[square] : 0;
  }

  void build_lookups();

  alignas(64) Line lines_[64][4] = {};
  // For moves along the file, along the rank, and all others; a fourth fills the cache line. One
  // table for a rook's two lines would take 800 KB, which is more than many an L2 cache has.
  alignas(64) Lookup lookups_[2][8][64][4] = {};
  Bitboard knight_[64] = {}, king_[64] = {};
  std::vector<Bitboard> tables_;
};

extern const Attacks kAttacks;

}  // namespace nnue
