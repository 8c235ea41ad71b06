#include "chess/attacks.h"

#include <cstdlib>

namespace nnue {

const Attacks kAttacks;

Attacks::Attacks() {
  for (int from = 0; from < 64; ++from) {
    for (int to = 0; to < 64; ++to) {
      if (from == to) continue;
      const int files = to % 8 - from % 8, ranks = to / 8 - from / 8;
      if (std::abs(files * ranks) == 2) knight_[from] |= bit(to);
      if (std::abs(files) <= 1 && std::abs(ranks) <= 1) king_[from] |= bit(to);
      const bool on_line[4] = {files == ranks, files == -ranks, files == 0, ranks == 0};
      for (int i = 0; i < 4; ++i) {
        if (on_line[i]) (to < from ? lines_[from][i].below : lines_[from][i].above) |= bit(to);
      }
    }
  }
#ifdef __BMI2__
  build_lookups();
#endif
}

void Attacks::build_lookups() {
  tables_.reserve(1 << 15);  // more than all tables need, so pointers stay valid
  for (unsigned square = 0; square < 64; ++square) {
    for (int part = 0; part < 3; ++part) {
      for (bool black : {false, true}) {
        for (unsigned kind = kNone; kind <= kKing; ++kind) {
          Lookup& lookup = lookups_[black][kind][square][part];
          if (kind == kQueen || (black && kind != kPawn)) {
            const unsigned twin = kind != kQueen ? kind : part == 2 ? kBishop : kRook;
            lookup = lookups_[0][twin][square][part];
            continue;
          }
          const auto moves = [&](Bitboard occupied) {
            if (part == 2) return other(kind, black, square, occupied);
            const Bitboard file = kFileA << square % 8;
            return straight(kind, black, square, occupied) & (part == 0 ? file : ~file);
          };
          for (unsigned blocker = 0; blocker < 64; ++blocker) {
            if (moves(bit(blocker)) != moves(0)) lookup.mask |= bit(blocker);
          }
          lookup.table = tables_.data() + tables_.size();
          Bitboard subset = 0;  // counts through the subsets of the mask in pext order
          do {
            tables_.push_back(moves(subset));
            subset = (subset - lookup.mask) & lookup.mask;
          } while (subset);
        }
      }
    }
  }
}

}  // namespace nnue
