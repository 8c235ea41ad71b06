#include "formats/binpack.h"

#include "formats/nibbles.h"

namespace nnue::binpack {
namespace {

enum Nibble : unsigned {
  kEnPassantPawn = 12,
  kWhiteCastlingRook,
  kBlackCastlingRook,
  kBlackKingToMove
};

constexpr unsigned kLargestStemPly = 16383;

Position read_position(const uint8_t* stem) {
  const Bitboard occupied = load_big64(stem);
  const auto [n0, n1, n2, n3] = Nibbles(occupied, stem + 8);
  constexpr Bitboard kRank4 = Bitboard(0xFF) << 24, kRank5 = kRank4 << 8;
  const Bitboard special = n3 & n2, plain = occupied & ~special;
  const Bitboard ep_pawn = special & ~n1 & ~n0, moving_king = special & n1 & n0;
  const Bitboard black = (plain & n0) | (special & n1) | (ep_pawn & ~kRank4);

  Position p;  // a plain nibble is 2 * (Kind - 1) + colour
  p.black = moving_king != 0;
  p.us = p.black ? black : occupied ^ black;
  p.them = occupied ^ p.us;
  p.castling = special & (n1 ^ n0);
  p.k0 = (plain & ~n1) | ep_pawn;
  p.k1 = (plain & (n2 ^ n1)) | moving_king;
  p.k2 = (plain & (n3 | (n2 & n1))) | p.castling | moving_king;
  p.en_passant = ((ep_pawn & p.them & kRank4) >> 8 | (ep_pawn & p.them & kRank5) << 8) & ~occupied;
  require_sound(p);
  if (count(ep_pawn) > (p.en_passant != 0)) {
    throw Malformed("a position has an impossible en passant square");
  }
  p.keep_classical_castling();
  return p;
}

unsigned nibble_at(const Position& p, unsigned square) {
  const unsigned kind = p.kind_at(square), black = p.side(true) >> square & 1;
  if (p.en_passant == bit(square ^ 8)) return kEnPassantPawn;
  if (p.castling & bit(square)) return kWhiteCastlingRook + black;
  if (kind == kKing && black && p.black) return kBlackKingToMove;
  return 2 * (kind - kPawn) + black;
}

void append_big16(std::string& out, unsigned value) {
  append(out, __builtin_bswap16(uint16_t(value)));
}

}  // namespace

void reject(const char* cause, size_t offset) { throw Malformed(cause, offset); }

std::optional<unsigned> index_of(const Position& position, const Move& move) {
  if (move.from == move.to || !(position.us & bit(move.from))) return std::nullopt;
  const Options options(position, move.from);
  const Bitboard below = bit(move.to) - 1;
  unsigned index = count(options.targets & below);
  if (move.type == Move::kPromotion) index = 4 * index + move.promotion;
  if (move.type == Move::kCastling) index = count(options.targets | (options.rooks & below));
  if (index >= options.size) return std::nullopt;
  const Move found = options.at(index);
  return found.to == move.to && found.type == move.type ? std::optional(index) : std::nullopt;
}

Record read_stem(const uint8_t* stem, bool played, size_t offset) {
  Record r;
  try {
    r.position = read_position(stem);
  } catch (const Malformed& error) {
    reject(error.what(), offset);
  }
  const unsigned move = load_big16(stem + 24), label = load_big16(stem + 28);
  r.move = {move >> 8 & 63, move >> 2 & 63, Move::Type(move >> 14), move & 3};
  if (move == 0) r.move.from = r.move.to = Move::kNowhere;
  if (played && !index_of(r.position, r.move)) reject("a game has an impossible move", offset);
  if (label >> 14 == 3) reject("a result is not a win, draw or loss", offset);
  r.score = unfold(load_big16(stem + 26));
  r.result = int8_t(unfold(label >> 14));
  r.ply = uint16_t(label & kLargestStemPly);
  r.full_move = r.ply / 2u + 1;
  r.position.rule50 = stem[31];
  return r;
}

bool Writer::continues(const Record& record) const {
  if (!last_playable_ || record.result != -last_.result || record.ply != last_.ply + 1)
    return false;
  Position next = last_.position;
  next.play(last_.move, next.kind_at(last_.move.from));
  return next.same_as(record.position);
}

void Writer::write_bits(unsigned value, unsigned bits) {
  while (bits) {
    if (!spare_bits_) payload_ += '\0', spare_bits_ = 8;
    const unsigned part = std::min(bits, spare_bits_);
    bits -= part, spare_bits_ -= part;
    payload_.back() |= char((value >> bits & ((1u << part) - 1)) << spare_bits_);
  }
}

void Writer::write_stem(const Record& record) {
  if (record.ply > kLargestStemPly) {
    throw Malformed("a game starts at ply " + std::to_string(record.ply) +
                    ", and .binpack stops at 16383");
  }
  const Position& p = record.position;
  const Move& m = record.move;
  append(payload_, __builtin_bswap64(p.occupied()));
  append_nibbles(payload_, p.occupied(), [&](unsigned square) { return nibble_at(p, square); });
  const unsigned promotion = m.type == Move::kPromotion ? m.promotion : 0;
  append_big16(payload_, m.from == m.to ? 0 : m.type << 14 | m.from << 8 | m.to << 2 | promotion);
  append_big16(payload_, fold(record.score));
  append_big16(payload_, unsigned(fold(record.result)) << 14 | record.ply);
  append_big16(payload_, p.rule50);
  count_offset_ = payload_.size();
  append_big16(payload_, 0);
  spare_bits_ = 0;
}

void Writer::write(std::string& out, const Record& record) {
  const Position& p = record.position;
  const std::optional<unsigned> index = index_of(p, record.move);
  if (index && continues(record)) {
    write_bits(count(p.us & (bit(record.move.from) - 1)), width(count(p.us)));
    write_bits(*index, width(Options(p, record.move.from).size));
    unsigned rest = fold(int16_t(record.score + last_.score));
    for (; rest > 15; rest >>= 4) write_bits(16 | (rest & 15), 5);
    write_bits(rest, 5);
    auto* length = reinterpret_cast<uint8_t*>(payload_.data() + count_offset_);
    store(length, __builtin_bswap16(uint16_t(load_big16(length) + 1)));
  } else {
    if (payload_.size() >= full_chunk_) finish(out);
    write_stem(record);
  }
  last_ = record;
  last_playable_ = index.has_value();
}

void Writer::finish(std::string& out) {
  if (payload_.empty()) return;
  out += "BINP";
  append(out, uint32_t(payload_.size()));
  out += payload_;
  payload_.clear();
  last_playable_ = false;
}

}  // namespace nnue::binpack
