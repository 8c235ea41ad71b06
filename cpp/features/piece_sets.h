// Inputs with one row for each group, kind of piece and square. A group is a king bucket, which the
// material may divide further. Within one group, a perspective's features are a few bitboards:
// row = 64 * (planes * group + plane) + square. features/sets.py makes the tables.
#pragma once

#include <array>

#include "features/sample.h"
#include "support/bytes.h"

namespace nnue {

constexpr unsigned kMostGroups = 256, kMostGroupRows = 64 * 12;

struct PieceSet {
  enum Material : unsigned { kOnlyMinorPieces, kRookOrOwnQueen, kEnemyQueen, kMaterials };

  // Own and enemy pawns, knights, bishops, rooks and queens make ten planes. The kings get none,
  // one together, or one each. A net without piece inputs has no planes.
  unsigned planes;
  unsigned groups;
  unsigned black_flip;  // square ^ this has Black moving upward: 56, or 63 to turn the board
  // These two go by the own king's square, once the side moves upward.
  std::array<uint8_t, 64> mirror;  // 7 where the files are reversed, else 0
  std::array<std::array<uint8_t, 64>, kMaterials> group;

  unsigned group_rows() const { return 64 * planes; }
  // How many of a position's pieces activate no row.
  unsigned uncounted() const { return planes > 10 ? 0 : planes ? 2 : 32; }
};

// How one side (0 is the mover) sees the board: moving upward.
class Perspective {
 public:
  Perspective(const PieceSet& set, const Sample& sample, unsigned side)
      : set_(set),
        sample_(sample),
        own_(side ? sample.occupied() ^ sample.boards[0] : sample.boards[0]) {
    const unsigned upward = (sample.black ^ side) * set.black_flip;
    king_ = lowest(own_ & sample.kings()) ^ upward;
    flip_ = upward ^ set.mirror[king_];
  }

  // square ^ this is the square as this side sees it.
  unsigned flip() const { return flip_; }

  unsigned group() const {
    const unsigned material =
        unsigned(sample_.rooks_and_queens() != 0) + unsigned((sample_.queens() & ~own_) != 0);
    return set_.group[material][king_];
  }

  void write_planes(Bitboard* planes) const {
    if (!set_.planes) return;
    using Boards = Bitboard __attribute__((vector_size(32)));
    Boards b = {own_, sample_.boards[1], sample_.boards[2], sample_.boards[3]};
    // Each step exchanges the squares that differ in one bit of their number.
    const auto exchange = [&b](unsigned distance, Bitboard low) {
      const Boards differing = (b ^ b >> distance) & low;
      b ^= differing | differing << distance;
    };
    const Bitboard mirror = -Bitboard(flip_ & 1), flip = -Bitboard(flip_ >> 5);
    exchange(1, mirror & 0x5555555555555555);
    exchange(2, mirror & 0x3333333333333333);
    exchange(4, mirror & 0x0F0F0F0F0F0F0F0F);
    exchange(8, flip & 0x00FF00FF00FF00FF);
    exchange(16, flip & 0x0000FFFF0000FFFF);
    exchange(32, flip & 0x00000000FFFFFFFF);
    const Position seen{.k0 = b[1], .k1 = b[2], .k2 = b[3]};
    for (unsigned kind = kPawn; kind <= kQueen; ++kind) {
      *planes++ = seen.pieces(kind) & b[0];
      *planes++ = seen.pieces(kind) & ~b[0];
    }
    if (set_.planes == 11) planes[0] = seen.kings();
    if (set_.planes == 12) planes[0] = seen.kings() & b[0], planes[1] = seen.kings() & ~b[0];
  }

 private:
  const PieceSet& set_;
  const Sample& sample_;
  Bitboard own_;
  unsigned flip_, king_;
};

}  // namespace nnue
