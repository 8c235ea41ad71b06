#include "features/listed_sets.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace nnue {
namespace {

constexpr unsigned kEnemy = Board::kEnemy;
constexpr unsigned kCodes = 2 * kEnemy;

// Each bit of a byte as a byte of its own.
constexpr auto kSpread = [] {
  std::array<uint64_t, 256> table{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (unsigned i = 0; i < 8; ++i) table[byte] |= uint64_t(byte >> i & 1) << 8 * i;
  }
  return table;
}();

// Pairs of squares. Collecting them first leaves one long loop instead of many of unforeseeable
// length, and the few targets that most pieces have are written without asking how many there are.
class Links {
 public:
  template <unsigned kUsual>
  void add(unsigned from, Bitboard targets) {
    uint16_t* next = links_ + size_;
    size_ += count(targets);
    for (unsigned i = 0; i < kUsual; ++i, targets &= targets - 1) {
      *next++ = uint16_t(64 * from + lowest(targets));
    }
    for (; targets; targets &= targets - 1) *next++ = uint16_t(64 * from + lowest(targets));
  }
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (unsigned i = 0; i < size_; ++i) visit(links_[i] / 64u, links_[i] % 64u);
  }

 private:
  uint16_t links_[32 * 8 + 8];
  unsigned size_ = 0;
};

// A row for each attacker, attacked piece, origin and destination.
class Threats final : public ListedSet {
 public:
  // `targets` has the kinds that count for each kind of attacker, from pawn to king.
  Threats(std::array<std::string_view, 6> targets, bool king_on_queenside)
      : ListedSet(32 * 8), queenside_(king_on_queenside) {
    for (const unsigned side : {0u, kEnemy}) {
      for (unsigned kind = kPawn; kind <= kKing; ++kind) {
        number_moves(side + kind);
        for (const unsigned target_side : {0u, kEnemy}) {
          for (const char letter : targets[kind - kPawn]) {
            const auto target = unsigned(std::string_view(" PNBRQK").find(letter));
            counted_[kind][target] = ~Bitboard(0);
            add_block(side + kind, target_side + target);
          }
        }
      }
    }
  }

  unsigned write(const Board& board, int32_t base, int32_t* const out[2]) const override {
    const Position& position = board.position;
    Bitboard targets[8] = {};
    for (unsigned target = kPawn; target <= kKing; ++target) {
      const Bitboard pieces = position.pieces(target);
      for (unsigned kind = 0; kind < 8; ++kind) targets[kind] |= pieces & counted_[kind][target];
    }
    Links links;
    for (const bool black : {false, true}) {
      // Only the few pawns that attack something are visited.
      const Bitboard attacking = Attacks::pawn(!black, targets[kPawn]) & ~kBackRanks;
      for (Bitboard b = position.pawns() & position.side(black) & attacking; b; b &= b - 1) {
        links.add<2>(lowest(b), Attacks::pawn(black, b & -b) & targets[kPawn]);
      }
    }
    for (Bitboard b = position.occupied() ^ position.pawns(); b; b &= b - 1) {
      const unsigned from = lowest(b), kind = board.codes[from] % kEnemy;
      links.add<4>(from, kAttacks.reach(kind, false, from, position.occupied()) & targets[kind]);
    }

    unsigned sizes[2] = {};
    links.for_each([&](unsigned from, unsigned to) {
      for (unsigned side = 0; side < 2; ++side) {
        const unsigned attacker = board.piece(side, from);
        const unsigned origin = from ^ board.flip[side], destination = to ^ board.flip[side];
        const Block block = blocks_[attacker][board.piece(side, to)];
        out[side][sizes[side]] = base + block.start + moves_[table(attacker)][origin][destination];
        sizes[side] += !(block.mutual & (origin < destination));
      }
    });
    return sizes[0];
  }

  int32_t pair_row(unsigned attacker, unsigned from, unsigned target, unsigned to) const override {
    const bool counts = counted_[attacker % kEnemy][target % kEnemy] &&
                        (empty_board_moves(attacker, from) & bit(to)) &&
                        !(blocks_[attacker][target].mutual && from < to);
    return counts ? row(attacker, target, from, to) : -1;
  }

  std::vector<int32_t> mirrored_rows() const override {
    std::vector<int32_t> rows;
    for (const auto& pair : pairs_) {
      const unsigned attacker = pair.first, target = pair.second;
      for_each_move(attacker, [&](unsigned from, unsigned to) {
        // Reversing a rank changes which of two mutual attackers stands on the higher square.
        const bool swapped = blocks_[attacker][target].mutual && from / 8 == to / 8;
        rows.push_back(swapped ? row(target, attacker, to ^ 7, from ^ 7)
                               : row(attacker, target, from ^ 7, to ^ 7));
      });
    }
    return rows;
  }

 private:
  struct Block {
    int32_t start;
    bool mutual;  // each attacks the other, and only the attack from the higher square counts
  };

  static unsigned table(unsigned attacker) {
    return attacker == kEnemy + kPawn ? 0 : attacker % kEnemy;
  }

  int32_t row(unsigned attacker, unsigned target, unsigned from, unsigned to) const {
    return blocks_[attacker][target].start + moves_[table(attacker)][from][to];
  }

  static Bitboard empty_board_moves(unsigned attacker, unsigned from) {
    if (attacker % kEnemy != kPawn) return kAttacks.reach(attacker % kEnemy, false, from, 0);
    return Attacks::pawn(attacker > kEnemy, bit(from) & ~kBackRanks);
  }

  template <class Visit>
  static void for_each_move(unsigned attacker, Visit&& visit) {
    for (unsigned from = 0; from < 64; ++from) {
      for (Bitboard b = empty_board_moves(attacker, from); b; b &= b - 1) visit(from, lowest(b));
    }
  }

  void number_moves(unsigned attacker) {
    uint16_t next = 0;
    for_each_move(attacker,
                  [&](unsigned from, unsigned to) { moves_[table(attacker)][from][to] = next++; });
  }

  void add_block(unsigned attacker, unsigned target) {
    const bool mutual =
        attacker % kEnemy == target % kEnemy && (attacker % kEnemy != kPawn || attacker != target);
    blocks_[attacker][target] = {int32_t(live.size()), mutual};
    pairs_.emplace_back(attacker, target);
    const auto can_stand = [this](unsigned piece, unsigned square) {
      if (piece % kEnemy == kPawn) return !(bit(square) & kBackRanks);
      return piece != kKing || (square % 8 < 4) == queenside_;
    };
    for_each_move(attacker, [&](unsigned from, unsigned to) {
      live.push_back(can_stand(attacker, from) && can_stand(target, to) && !(mutual && from < to));
    });
  }

  bool queenside_;
  std::vector<std::pair<unsigned, unsigned>> pairs_;  // attacker and target of each block
  Bitboard counted_[8][8] = {};        // [attacker's kind][target's kind]: all squares or none
  Block blocks_[kCodes][kCodes] = {};  // [attacker][target]
  uint16_t moves_[7][64][64] = {};     // a move's number among those on an empty board
};

// A row for each two pawns on the same or neighbouring files.
class PawnPairs final : public ListedSet {
 public:
  PawnPairs() : ListedSet(30 * 8) {
    for (int high = 0; high < 2 * kSquares; ++high) {
      for (int low = 0; low < high; ++low) {
        live.push_back(std::abs(high % 8 - low % 8) <= 1 && high - low != kSquares);
      }
    }
  }

  unsigned write(const Board& board, int32_t base, int32_t* const out[2]) const override {
    Links links;
    for (Bitboard b = board.position.pawns() & ~kBackRanks; b; b &= b - 1) {
      links.add<5>(lowest(b), b & (b - 1) & near_files(lowest(b)));
    }
    unsigned size = 0;
    links.for_each([&](unsigned first, unsigned second) {
      for (unsigned side = 0; side < 2; ++side) {
        const auto id = [&](unsigned square) {
          return number(board.piece(side, square), square ^ board.flip[side]);
        };
        out[side][size] = base + row(id(first), id(second));
      }
      ++size;
    });
    return size;
  }

  int32_t pair_row(unsigned first, unsigned from, unsigned second, unsigned to) const override {
    const bool counts = first % kEnemy == kPawn && second % kEnemy == kPawn && from < to &&
                        !((bit(from) | bit(to)) & kBackRanks) && (near_files(from) & bit(to));
    return counts ? row(number(first, from), number(second, to)) : -1;
  }

  std::vector<int32_t> mirrored_rows() const override {
    std::vector<int32_t> rows;
    for (int high = 0; high < 2 * kSquares; ++high) {
      for (int low = 0; low < high; ++low) rows.push_back(row(high ^ 7, low ^ 7));
    }
    return rows;
  }

 private:
  static constexpr int kSquares = 48;

  static Bitboard near_files(unsigned square) {
    const Bitboard file = kFileA << square % 8;
    return file | beside(file);
  }
  static int number(unsigned pawn, unsigned square) {
    return int(square) - 8 + kSquares * int(pawn / kEnemy);
  }
  static int32_t row(int first, int second) {
    const int high = std::max(first, second), low = first + second - high;
    return (high * (high - 1) >> 1) + low;
  }
};

}  // namespace

Board::Board(const Sample& sample, bool king_on_queenside) : position(sample.position()) {
  for (unsigned side = 0; side < 2; ++side) flip[side] = flip_of(sample, side, king_on_queenside);
  for (unsigned at = 0; at < 64; at += 8) {
    const auto rank = [at](Bitboard b) { return kSpread[b >> at & 255]; };
    const uint64_t eight =
        rank(position.k0) + 2 * rank(position.k1) + 4 * rank(position.k2) + 8 * rank(position.them);
    std::memcpy(codes + at, &eight, 8);
  }
}

const ListedSet& listed_set(std::string_view name, bool king_on_queenside) {
  constexpr std::array<std::string_view, 6> k18 = {"PNR",   "PNBRQK", "PNBRK",
                                                   "PNBRK", "PNBRQK", "PNBR"};
  constexpr std::array<std::string_view, 6> k19 = {"NR", "PNBRQ", "PNBR", "PNBR", "PNBRQ", ""};
  static const Threats threats_18[] = {{k18, false}, {k18, true}};
  static const Threats threats_19[] = {{k19, false}, {k19, true}};
  static const PawnPairs pawn_pairs;
  if (name == "Full_Threats_18") return threats_18[king_on_queenside];
  if (name == "Full_Threats_19") return threats_19[king_on_queenside];
  if (name == "PP_3Wide") return pawn_pairs;
  throw std::invalid_argument("there is no such listed set");
}

}  // namespace nnue
