// A position in a few words and no arrays, so that a decoder can keep it in registers.
#pragma once

#include <utility>

#include "chess/attacks.h"

namespace nnue {

struct Move {
  enum Type : unsigned { kNormal, kPromotion, kCastling, kEnPassant };
  // Stockfish's converter puts both ends of a .binpack null move here; we write the same bytes.
  static constexpr unsigned kNowhere = 64;

  unsigned from = 0, to = 0;  // castling is the king moving onto its rook
  Type type = kNormal;
  unsigned promotion = 0;  // knight 0 to queen 3
};

struct Position {
  Bitboard us = 0, them = 0;        // `us` is the side to move
  Bitboard k0 = 0, k1 = 0, k2 = 0;  // the three bits of each square's Kind
  Bitboard castling = 0;            // the rooks that keep their right
  Bitboard en_passant = 0;
  bool black = false;
  uint8_t rule50 = 0;

  Bitboard occupied() const { return us | them; }
  Bitboard side(bool is_black) const { return is_black == black ? us : them; }
  Bitboard pawns() const { return k0 & ~k1 & ~k2; }
  Bitboard kings() const { return k1 & k2; }
  Bitboard pieces(unsigned kind) const {
    return (kind & 1 ? k0 : ~k0) & (kind & 2 ? k1 : ~k1) & (kind & 4 ? k2 : ~k2);
  }
  unsigned kind_at(unsigned square) const {
    return unsigned((k0 >> square & 1) + 2 * (k1 >> square & 1) + 4 * (k2 >> square & 1));
  }
  bool has_both_kings() const { return count(kings() & us) == 1 && count(kings() & them) == 1; }
  bool same_as(const Position& o) const {
    return us == o.us && k0 == o.k0 && k1 == o.k1 && k2 == o.k2 && black == o.black &&
           castling == o.castling && en_passant == o.en_passant;
  }

  [[gnu::always_inline]] void clear(Bitboard squares) {
    us &= ~squares, them &= ~squares, k0 &= ~squares, k1 &= ~squares, k2 &= ~squares;
  }
  [[gnu::always_inline]] void put(unsigned kind, bool ours, unsigned square) {
    us |= Bitboard(ours) << square;
    them |= Bitboard(!ours) << square;
    k0 |= Bitboard(kind & 1) << square;
    k1 |= Bitboard(kind >> 1 & 1) << square;
    k2 |= Bitboard(kind >> 2) << square;
  }

  [[gnu::always_inline]] Bitboard sliding_checkers(Bitboard blockers) const {
    const unsigned king = lowest(kings() & us) & 63;
    return them & ((kAttacks.reach(kBishop, false, king, blockers) & k0 & (k1 | k2)) |
                   (kAttacks.reach(kRook, false, king, blockers) & k2 & ~k1));
  }
  [[gnu::always_inline]] bool in_check() const {
    const Bitboard king = kings() & us;
    const Bitboard steppers = (kAttacks.knight(lowest(king) & 63) & pieces(kKnight)) |
                              (Attacks::pawn(black, king) & pawns());
    return sliding_checkers(occupied()) | (steppers & them);
  }

  // Keeps `square` as the en passant square only if one of our pawns can really capture there.
  [[gnu::always_inline]] void offer_en_passant(unsigned square) {
    en_passant = 0;
    if (square / 8 != (black ? 2 : 5)) return;
    const Bitboard victim = bit(square ^ 8), origin = bit(black ? square - 8 : square + 8);
    if (!(victim & them & pawns()) || (occupied() & (bit(square) | origin))) return;
    for (Bitboard b = beside(victim) & us & pawns(); b; b &= b - 1) {
      if (!sliding_checkers(occupied() ^ victim ^ (b & -b) ^ bit(square))) en_passant = bit(square);
    }
  }

  // Keeps the rights that Chess960 allows: king and rook on their home rank, and on each side of
  // the king only the outermost rook that claims one.
  void keep_possible_castling() {
    Bitboard possible = 0;
    for (const bool is_black : {false, true}) {
      const Bitboard home = side(is_black) & home_rank(is_black), king = kings() & home;
      if (!king) continue;
      const Bitboard rooks = castling & home & pieces(kRook), queenside = rooks & (king - 1);
      possible |= (queenside & -queenside) | std::bit_floor(rooks ^ queenside);
    }
    castling = possible;
  }

  // Keeps the rights whose king is on the e-file and whose rook is in its corner.
  void keep_classical_castling() {
    Bitboard possible = 0;
    if (kings() & side(false) & bit(4)) possible |= side(false) & (bit(0) | bit(7));
    if (kings() & side(true) & bit(60)) possible |= side(true) & (bit(56) | bit(63));
    castling &= possible & pieces(kRook);
  }

  // `kind` is the kind of the piece on `move.from`.
  [[gnu::always_inline]] void play(const Move& move, unsigned kind) {
    const Bitboard from = bit(move.from), to = bit(move.to);
    const Bitboard pawn = -Bitboard(kind == kPawn);
    rule50 = uint8_t((rule50 + 1) & -int(!(pawn | (to & them))));
    castling &= ~(from | to | (us & -Bitboard(kind == kKing)));
    clear(from | to);
    if (move.type == Move::kNormal) [[likely]] {
      put(kind, true, move.to);
    } else if (move.type == Move::kCastling) {
      const unsigned rank = move.from & 56, kingside = move.to > move.from;
      const unsigned king = rank + (kingside ? 6 : 2), rook = rank + (kingside ? 5 : 3);
      clear(bit(king) | bit(rook));
      put(kKing, true, king);
      put(kRook, true, rook);
    } else if (move.type == Move::kPromotion) {
      put(kKnight + move.promotion, true, move.to);
    } else {
      clear(bit(move.to ^ 8));
      put(kPawn, true, move.to);
    }
    std::swap(us, them);
    black = !black;
    en_passant = 0;
    const Bitboard double_step = pawn & to & (from << 16 | from >> 16);
    if ((double_step << 1 | double_step >> 1) & us & k0) [[unlikely]] {
      offer_en_passant(move.to ^ 8);
    }
  }
};

// Throws Malformed unless the position has one king a side and at most 32 pieces.
void require_sound(const Position& position);

}  // namespace nnue
