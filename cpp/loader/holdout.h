// Keeps validation data out of training. A game's side follows from the game alone, so it is the
// same in every file, format and order.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "formats/record.h"
#include "support/random.h"

namespace nnue {

// The same for a position and its colour-flipped twin, which is what bulletformat stores.
[[gnu::always_inline]] inline uint64_t position_key(const Position& p) {
  const uint64_t flip = -uint64_t(p.black);
  uint64_t key = 0;
  for (const Bitboard board : {p.us, p.k0, p.k1, p.k2}) {
    key = (key ^ (__builtin_bswap64(board) & flip) ^ (board & ~flip)) * 0x9E3779B97F4A7C15;
    key ^= key >> 32;
  }
  return mix(key);
}

// Version 0.4.0 held out positions without a game by this key. It does not separate games, so it
// only reproduces the training stream of that version's runs: see Selection::legacy_rule.
inline uint64_t pawn_structure_key(const Position& p) {
  const unsigned pawns = count(p.pawns());
  if (pawns < 6 || pawns == 16) return position_key(p);
  const Bitboard white = p.pawns() & p.side(false), black = p.pawns() & p.side(true);
  return mix(mix(white) + mix(__builtin_bswap64(black)));
}

// The keys of a smaller `fraction` are a subset of those of a larger one. It has to be below 1.
constexpr bool is_held_out(uint64_t key, double fraction) {
  return key < uint64_t(fraction * 0x1p64);
}

// A Bloom filter of position keys: it never misses a member, and seldom claims a stranger.
// Several threads may insert at once.
class PositionSet {
 public:
  explicit PositionSet(size_t words) : words_(std::max<size_t>(words, 1)) {}
  PositionSet(const PositionSet&) = delete;

  void insert(uint64_t key) { words_[word(key)].fetch_or(bits(key), std::memory_order_relaxed); }
  bool contains(uint64_t key) const {
    return !(bits(key) & ~words_[word(key)].load(std::memory_order_relaxed));
  }

 private:
  size_t word(uint64_t key) const { return (key >> 36) * words_.size() >> 28; }
  static uint64_t bits(uint64_t key) {
    uint64_t bits = 0;
    for (int shift = 0; shift < 36; shift += 6) bits |= uint64_t(1) << (key >> shift & 63);
    return bits;
  }

  std::vector<std::atomic<uint64_t>> words_;
};

enum class Side {
  kAll,
  kTraining,      // all that is not held out
  kHeldOutGames,  // whole games only
};

// The part of the data that a reader gets.
struct Selection {
  Side side = Side::kAll;
  std::shared_ptr<const PositionSet> excluded;
  double held_out_fraction = 0;  // of the games
  bool legacy_rule = false;      // split as version 0.4.0 did, for a run that it started
};

// Consecutive records of one game, as far as one chunk shows them.
class StoredGame {
 public:
  // Fewer records than this may be neighbours by chance, in data that is shuffled by position.
  static constexpr unsigned kShortest = 8;

  [[gnu::always_inline]] void add(const Position& p) {
    hash_ = std::rotl(hash_, 7) + p.occupied();
    ++length_;
  }
  uint64_t length() const { return length_; }
  bool is_game() const { return length_ >= kShortest; }
  // Scores have no part in it, so a rescored copy of a game stays on its side.
  uint64_t key() const { return mix(hash_); }

 private:
  uint64_t hash_ = 0, length_ = 0;
};

}  // namespace nnue
