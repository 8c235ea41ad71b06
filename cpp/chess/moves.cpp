#include "chess/moves.h"

#include <algorithm>

namespace nnue {
namespace {

constexpr int kValues[] = {0, 1, 3, 3, 5, 9, 100};  // by Kind

// Of both sides, among the `occupied` squares.
Bitboard attackers(const Position& p, unsigned square, Bitboard occupied) {
  const Bitboard queens = p.pieces(kQueen), target = bit(square);
  const Bitboard pawns =
      (Attacks::pawn(true, target) & p.side(false)) | (Attacks::pawn(false, target) & p.side(true));
  return occupied &
         ((pawns & p.pawns()) | (kAttacks.knight(square) & p.pieces(kKnight)) |
          (kAttacks.king(square) & p.kings()) |
          (kAttacks.reach(kBishop, false, square, occupied) & (p.pieces(kBishop) | queens)) |
          (kAttacks.reach(kRook, false, square, occupied) & (p.pieces(kRook) | queens)));
}

// Both ends are included.
Bitboard along_rank(unsigned a, unsigned b) {
  return (bit(std::max(a, b)) << 1) - bit(std::min(a, b));
}

bool may_castle(const Position& p, unsigned king, unsigned rook) {
  const unsigned rank = king & 56, kingside = rook > king;
  const Bitboard king_path = along_rank(king, rank + (kingside ? 6 : 2));
  const Bitboard rook_path = along_rank(rook, rank + (kingside ? 5 : 3));
  if ((king_path | rook_path) & p.occupied() & ~bit(king) & ~bit(rook)) return false;
  for (Bitboard b = king_path; b; b &= b - 1) {
    if (attackers(p, lowest(b), p.occupied()) & p.them) return false;
  }
  return true;
}

// What one side attacks: with pawns, with those and minor pieces, with rooks too, and with all.
struct AttackMaps {
  Bitboard pawns, minors, rooks, all;

  AttackMaps(const Position& p, bool black) {
    const Bitboard side = p.side(black);
    pawns = Attacks::pawn(black, p.pawns() & side);
    Bitboard by_kind[kKing + 1] = {};
    for (Bitboard b = side & ~p.pawns(); b; b &= b - 1) {
      const unsigned kind = p.kind_at(lowest(b));
      by_kind[kind] |= kAttacks.reach(kind, false, lowest(b), p.occupied());
    }
    minors = pawns | by_kind[kKnight] | by_kind[kBishop];
    rooks = minors | by_kind[kRook];
    all = rooks | by_kind[kQueen] | by_kind[kKing];
  }
};

}  // namespace

MoveList pseudo_legal_moves(const Position& p) {
  MoveList list;
  const auto add = [&](const Move& move) { list.moves[list.size++] = move; };
  for (Bitboard own = p.us; own; own &= own - 1) {
    const unsigned from = lowest(own), kind = p.kind_at(from);
    const Bitboard targets = kAttacks.reach(kind, p.black, from, p.occupied()) & ~p.us & ~p.kings();
    for (Bitboard b = targets; b; b &= b - 1) {
      if (kind != kPawn || !(b & -b & kBackRanks)) {
        add({from, lowest(b)});
        continue;
      }
      for (unsigned piece = 0; piece < 4; ++piece) add({from, lowest(b), Move::kPromotion, piece});
    }
    if (kind == kPawn && (Attacks::pawn(p.black, bit(from)) & p.en_passant)) {
      add({from, lowest(p.en_passant), Move::kEnPassant});
    }
    for (Bitboard b = kind == kKing ? p.castling & p.us : 0; b; b &= b - 1) {
      if (may_castle(p, from, lowest(b))) add({from, lowest(b), Move::kCastling});
    }
  }
  return list;
}

std::optional<Position> after_move(const Position& position, const Move& move) {
  Position p = position;
  p.play(move, p.kind_at(move.from));
  if (attackers(p, lowest(p.kings() & p.them), p.occupied()) & p.us) return std::nullopt;
  return p;
}

int material_gain(const Position& p, const Move& move) {
  if (move.type == Move::kCastling) return 0;
  if (move.type == Move::kEnPassant) return kValues[kPawn];
  const int taken = kValues[p.kind_at(move.to)];
  if (move.type != Move::kPromotion) return taken;
  return taken + kValues[kKnight + move.promotion] - kValues[kPawn];
}

int best_exchange(const Position& p) {
  const AttackMaps ours(p, p.black);
  const Bitboard targets = ours.all & p.them & ~p.kings();
  if (!targets) return 0;
  const Bitboard hanging = ~AttackMaps(p, !p.black).all;
  int best = 0;
  for (unsigned kind = kPawn; kind < kKing; ++kind) {
    const auto consider = [&](Bitboard squares, int lost) {
      best = std::max(best, (kValues[kind] - lost) * ((targets & p.pieces(kind) & squares) != 0));
    };
    consider(hanging, 0);
    consider(ours.pawns, kValues[kPawn]);
    consider(ours.minors, kValues[kKnight]);
    consider(ours.rooks, kValues[kRook]);
  }
  return best;
}

}  // namespace nnue
