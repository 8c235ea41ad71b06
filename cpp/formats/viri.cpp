#include "formats/viri.h"

namespace nnue::viri {

std::optional<size_t> game_end(Bytes bytes, size_t start) {
  for (size_t at = start + kStartBytes; at + kWordBytes <= bytes.size(); at += kWordBytes) {
    if (!load<uint32_t>(bytes.data() + at)) return at + kWordBytes;
  }
  return std::nullopt;
}

// A start position may hold zero words too, but each of those is within eight of the zero that
// ended the game before.
std::optional<size_t> any_game_end(Bytes bytes) {
  for (size_t at = 0, run = 0; at + kWordBytes <= bytes.size(); at += kWordBytes) {
    const bool zero = !load<uint32_t>(bytes.data() + at);
    if (zero && run >= kStartBytes) return at + kWordBytes;
    run = zero ? 0 : run + kWordBytes;
  }
  return std::nullopt;
}

bool special_move_fits(const Position& p, const Move& move) {
  const Bitboard from = bit(move.from), to = bit(move.to);
  if (move.type == Move::kCastling) {
    const unsigned rank = p.black ? 56 : 0;
    const Bitboard home = home_rank(p.black);
    const Bitboard landing = Bitboard(move.to > move.from ? 0x60 : 0x0C) << rank;
    return (from & home & p.kings()) && (to & home & p.us & p.pieces(kRook)) &&
           !(landing & p.occupied() & ~from & ~to);
  }
  if (!(from & p.pawns())) return false;
  if (move.type == Move::kEnPassant) return to & p.en_passant & Attacks::pawn(p.black, from);
  const Bitboard targets = kAttacks.reach(kPawn, p.black, move.from, p.occupied());
  return to & targets & kBackRanks & ~p.us & ~p.kings();
}

void Writer::write(std::string& out, const Record& record) {
  const Move& move = record.move;
  const Position& p = record.position;
  if (move.from == move.to || !move_fits(p, move, p.kind_at(move.from))) {
    throw Malformed(
        "a position has no playable move, which viriformat needs; write another format");
  }
  if (!next_ || record.ply != next_->ply || record.result != next_->result ||
      !p.same_as(next_->position)) {
    end_game(out);
    Record start = record;
    start.score = 0;
    marlin::write(out, start);
  }
  const auto type = unsigned(std::ranges::find(kMoveTypes, move.type) - kMoveTypes);
  const unsigned promotion = move.type == Move::kPromotion ? move.promotion : 0;
  append(out, uint16_t(move.from | move.to << 6 | promotion << 12 | type << 14));
  append(out, record.score_for_white());
  next_ = record;
  next_->advance(move, p.kind_at(move.from));
}

void Writer::end_game(std::string& out) {
  if (next_) out.append(kWordBytes, '\0');
  next_.reset();
}

}  // namespace nnue::viri
