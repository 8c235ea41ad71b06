// viriformat: games, each a start position of 32 bytes, a word of four bytes for each move and its
// score, and a zero word. Scores and results are White's.
#pragma once

#include <algorithm>
#include <optional>

#include "formats/marlin.h"
#include "formats/nibbles.h"
#include "formats/record.h"

namespace nnue::viri {

constexpr size_t kStartBytes = marlin::kRecordBytes, kWordBytes = 4;
constexpr size_t kLongestGame = kStartBytes + (kWordBytes << 16);
constexpr Move::Type kMoveTypes[] = {Move::kNormal, Move::kEnPassant, Move::kCastling,
                                     Move::kPromotion};

// The offset just past the game that begins at `start`, unless the bytes end first.
std::optional<size_t> game_end(Bytes bytes, size_t start);

// The offset just past some game, in bytes that may begin at any word of one.
std::optional<size_t> any_game_end(Bytes bytes);

// For castling and en passant, and promotion.
bool special_move_fits(const Position& position, const Move& move);

// Whether the piece of this `kind` can make the move, pins and checks aside.
[[gnu::always_inline]] inline bool move_fits(const Position& p, const Move& move, unsigned kind) {
  const Bitboard barred = p.us | p.kings() | (kBackRanks & -Bitboard(kind == kPawn));
  // The copies let the decoder keep its position in registers.
  const bool fits =
      move.type == Move::kNormal
          ? kAttacks.reach(kind, p.black, move.from, p.occupied()) & ~barred & bit(move.to)
          : special_move_fits(Position(p), Move(move));
  return fits && (p.us & bit(move.from));
}

// Starts a new game wherever a record does not follow from the move of the one before.
class Writer {
 public:
  // Throws Malformed for a record without a playable move.
  void write(std::string& out, const Record& record);
  void end_game(std::string& out);

 private:
  std::optional<Record> next_;  // what would continue the open game
};

// Calls visit(record, starts_game) for each record.
template <class Visit>
[[gnu::always_inline]] inline void decode(Bytes payload, Visit&& visit) {
  const auto require = [&](size_t end) {
    if (end > payload.size()) throw Malformed("a game has no end", payload.size());
  };
  for (size_t at = 0; at < payload.size(); at += kWordBytes) {
    require(at + kStartBytes + kWordBytes);
    const Record start = marlin::read(payload.data() + at, at);
    Record r = start;  // a copy whose address never escapes
    Position& p = r.position;
    at += kStartBytes;
    for (bool first = true; const auto word = load<uint32_t>(payload.data() + at); first = false) {
      const Move move{word & 63, word >> 6 & 63, kMoveTypes[word >> 14 & 3], word >> 12 & 3};
      const unsigned kind = p.kind_at(move.from);
      if (!move_fits(p, move, kind)) throw Malformed("a game has an impossible move", at);
      r.set_score_for_white(int16_t(word >> 16));
      r.set_move(move);
      visit(r, first);
      r.advance(move, kind);
      at += kWordBytes;
      require(at + kWordBytes);
    }
  }
}

}  // namespace nnue::viri
