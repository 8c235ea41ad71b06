#include "formats/bin.h"

#include "support/error.h"

namespace nnue::bin {
namespace {

constexpr unsigned kRightsOrder[] = {7, 0, 63, 56};
// Castling and en passant swap numbers between Move and this format, so the table serves both ways.
constexpr Move::Type kMoveTypes[] = {Move::kNormal, Move::kPromotion, Move::kEnPassant,
                                     Move::kCastling};

// Lowest bit first. There is room for 62 occupied squares, which only damage can claim.
class Bits {
 public:
  uint64_t peek() const { return load<uint64_t>(bytes + cursor_ / 8) >> cursor_ % 8; }
  void skip(unsigned n) { cursor_ += n; }
  unsigned take(unsigned n) {
    const auto value = unsigned(peek() & ((1u << n) - 1));
    skip(n);
    return value;
  }
  void put(unsigned value, unsigned n) {
    uint8_t* at = bytes + cursor_ / 8;
    store(at, load<uint64_t>(at) | uint64_t(value & ((1u << n) - 1)) << cursor_ % 8);
    skip(n);
  }

  uint8_t bytes[64] = {};

 private:
  unsigned cursor_ = 0;
};

void read_position(const uint8_t* bytes, Record& r) {
  Bits bits;
  std::memcpy(bits.bytes, bytes, 32);
  Position& p = r.position;
  p.black = bits.take(1);
  p.put(kKing, !p.black, bits.take(6));
  p.put(kKing, p.black, bits.take(6));
  // Squares come in FEN order, which is ascending once the ranks are reversed.
  for (Bitboard open = __builtin_bswap64(~p.occupied()); open;) {
    const unsigned empty = std::min(lowest(bits.peek() | bit(48)), count(open));
    bits.skip(empty);
    const Bitboard next = nth_bit(open, empty);
    open &= -next;
    if (!next || empty == 48) continue;
    open ^= next;
    const unsigned code = bits.take(5), kind = kPawn + (code >> 1 & 7);
    if (kind > kQueen) throw Malformed("a position has an unknown piece");
    p.put(kind, bool(code >> 4) == p.black, lowest(next) ^ 56);
  }
  if (p.us & p.them) throw Malformed("both kings stand on one square");
  require_sound(p);
  for (const unsigned rook : kRightsOrder) p.castling |= Bitboard(bits.take(1)) << rook;
  p.keep_classical_castling();
  if (bits.take(1)) p.offer_en_passant(bits.take(6));
  p.rule50 = uint8_t(bits.take(6));
  r.full_move = wrap_full_move(bits.take(16));
  p.rule50 |= uint8_t(bits.take(1) << 6);
}

}  // namespace

Record read(const uint8_t* bytes, size_t offset) {
  Record r;
  try {
    read_position(bytes, r);
  } catch (const Malformed& error) {
    throw Malformed(error.what(), offset);
  }
  const unsigned move = load<uint16_t>(bytes + 34);
  r.move = {move >> 6 & 63, move & 63, kMoveTypes[move >> 14], move >> 12 & 3};
  r.score = load<int16_t>(bytes + 32);
  r.ply = load<uint16_t>(bytes + 36);
  r.result = int8_t(bytes[38]);
  if (r.result < -1 || r.result > 1) throw Malformed("a result is not a win, draw or loss", offset);
  return r;
}

void write(std::string& out, const Record& record) {
  const Position& p = record.position;
  const Bitboard black = p.side(true), open = __builtin_bswap64(~p.kings());
  Bits bits;
  bits.put(p.black, 1);
  bits.put(lowest(p.kings() & ~black), 6);
  bits.put(lowest(p.kings() & black), 6);
  unsigned written = 0;
  for (Bitboard b = __builtin_bswap64(p.occupied()) & open; b; b &= b - 1) {
    const unsigned square = lowest(b) ^ 56, before = count(open & ((b & -b) - 1));
    bits.skip(before - written);
    bits.put(1 | (p.kind_at(square) - kPawn) << 1 | unsigned(black >> square & 1) << 4, 5);
    written = before + 1;
  }
  bits.skip(count(open) - written);
  for (const unsigned rook : kRightsOrder) bits.put(p.castling >> rook & 1, 1);
  bits.put(p.en_passant != 0, 1);
  if (p.en_passant) bits.put(lowest(p.en_passant), 6);
  bits.put(p.rule50, 6);
  bits.put(record.full_move, 16);
  bits.put(p.rule50 >> 6, 1);

  const Move& m = record.move;
  const unsigned promotion = m.type == Move::kPromotion ? m.promotion : 0;
  store(bits.bytes + 32, record.score);
  store(bits.bytes + 34, uint16_t(kMoveTypes[m.type] << 14 | promotion << 12 | m.from << 6 | m.to));
  store(bits.bytes + 36, record.ply);
  bits.bytes[38] = uint8_t(record.result);
  bits.bytes[39] = 0xFF;
  out.append(reinterpret_cast<const char*>(bits.bytes), kRecordBytes);
}

}  // namespace nnue::bin
