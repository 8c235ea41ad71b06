// .binpack: chunks of chains. A chain is one whole record (the stem) and then, for each further
// position, a move as two indices and a score as a difference, in one bit stream.
#pragma once

#include <optional>
#include <string>

#include "formats/record.h"
#include "support/bytes.h"
#include "support/error.h"

namespace nnue::binpack {

constexpr size_t kHeaderBytes = 8;
constexpr size_t kStemBytes = 34;
constexpr size_t kFullChunk = 1 << 20;
constexpr size_t kLargestChunk = 100 << 20;
constexpr size_t kReadAhead = 8;  // bytes after a payload that `decode` may load, but never uses

constexpr uint16_t fold(int16_t v) { return uint16_t(uint16_t(v) << 1 ^ v >> 15); }
constexpr int16_t unfold(unsigned u) { return int16_t(u >> 1 ^ -(u & 1)); }

// The bits that a choice among n things takes.
constexpr unsigned width(unsigned n) { return unsigned(std::bit_width(n - (n > 0))); }

// The moves that the format counts for the piece on one square.
struct Options {
  [[gnu::always_inline]] Options(const Position& p, unsigned square)
      : from(square), kind(p.kind_at(square)) {
    targets = kAttacks.reach(kind, p.black, from, p.occupied()) & ~p.us;
    if (p.en_passant) [[unlikely]] {
      if (kind == kPawn) en_passant = Attacks::pawn(p.black, bit(from)) & p.en_passant;
      targets |= en_passant;
    }
    rooks = p.castling & p.us & -Bitboard(kind == kKing);
    promotes = targets & kBackRanks & -Bitboard(kind == kPawn);
    size = count(targets | rooks);  // a rook with a right is never a target of its own king
    if (promotes) [[unlikely]] {
      size *= 4;
    }
  }

  // `index` is below `size`.
  [[gnu::always_inline]] Move at(unsigned index) const {
    if (promotes) [[unlikely]] {
      return {from, lowest(nth_bit(targets, index / 4)), Move::kPromotion, index % 4};
    }
    const Bitboard to = nth_bit(targets, index);
    if (to & ~en_passant) [[likely]] {
      return {from, lowest(to)};
    }
    if (to) return {from, lowest(to), Move::kEnPassant};
    return {from, lowest(nth_bit(rooks, index - count(targets))), Move::kCastling};
  }

  unsigned from, kind, size;
  Bitboard targets, rooks, promotes, en_passant = 0;
};

// The destination index of a move, if the movetext can express it.
std::optional<unsigned> index_of(const Position& position, const Move& move);

// Throws Malformed. `played` says that further records follow from the stem's move.
Record read_stem(const uint8_t* stem, bool played, size_t offset);

[[noreturn]] void reject(const char* cause, size_t offset);

// Calls visit(record, starts_chain) for each record. A Malformed may come after visits to records
// that are wrong already, so the caller has to drop everything it got from this payload.
// end_chain(offset) follows the records of each chain.
template <class Visit, class EndChain>
[[gnu::always_inline]] inline void decode(Bytes payload, Visit&& visit, EndChain&& end_chain) {
  const uint8_t* data = payload.data();
  for (size_t start = 0; payload.size() - start >= kStemBytes;) {
    unsigned remaining = load_big16(data + start + 32);
    const Record stem = read_stem(data + start, remaining > 0, start);
    Record r = stem;  // a copy whose address never escapes
    visit(r, true);
    unsigned kind = r.position.kind_at(r.move.from & 63);
    size_t cursor = 8 * (start + kStemBytes);
    for (; remaining; --remaining) {
      r.position.play(r.move, kind);
      uint64_t bits = load_big64(data + cursor / 8) << cursor % 8;
      const auto take = [&](unsigned n) {
        const auto value = unsigned(bits >> 1 >> (63 - n));
        bits <<= n, cursor += n;
        return value;
      };

      const Bitboard mover = nth_bit(r.position.us, take(width(count(r.position.us))));
      if (!mover) reject("a piece index is out of range", cursor / 8);
      const Options options(r.position, lowest(mover));
      const unsigned index = take(width(options.size));
      if (index >= options.size) reject("a move index is out of range", cursor / 8);
      r.move = options.at(index);
      kind = options.kind;

      // Up to four groups, each a flag "more follow" and four value bits, lowest group first.
      constexpr uint64_t kFlags = 0x8421000000000000;
      const unsigned length = unsigned(std::countl_zero(~bits & kFlags)) + 5;
      if (length > 20) reject("a score has more than four groups", cursor / 8);
      const auto groups = unsigned((bits & ~(~uint64_t(0) >> length)) >> 44);
      cursor += length;
      if (cursor > 8 * payload.size()) reject("the moves run past the end of the chunk", start);
      r.score = int16_t(unfold((groups >> 15 & 0xF) | (groups >> 6 & 0xF0) | (groups << 3 & 0xF00) |
                               (groups << 12 & 0xF000)) -
                        r.score);
      r.result = int8_t(-r.result);
      r.full_move = ++r.ply / 2u + 1;
      visit(r, false);
    }
    if (!r.position.has_both_kings()) reject("a king is captured", start);
    start = (cursor + 7) / 8;
    end_chain(start);
  }
}

// Produces the same bytes as Stockfish's converter.
class Writer {
 public:
  explicit Writer(size_t full_chunk = kFullChunk) : full_chunk_(full_chunk) {}
  void write(std::string& out, const Record& record);
  void finish(std::string& out);

  // The next record will be a stem.
  void break_chain() { last_playable_ = false; }
  // The chains that have not been written out as a chunk.
  std::string& payload() { return payload_; }

 private:
  bool continues(const Record& record) const;
  void write_stem(const Record& record);
  void write_bits(unsigned value, unsigned bits);

  size_t full_chunk_;
  std::string payload_;
  Record last_;
  bool last_playable_ = false;
  size_t count_offset_ = 0;
  unsigned spare_bits_ = 0;
};

}  // namespace nnue::binpack
