// Quick play that a net steers, to make positions for it to label. Many games advance together, so
// that the net evaluates large batches.
//
// In each round, a game offers the positions after two random moves, of which at least one keeps
// its material. Both are labelled, as a search would evaluate both. The game goes on with the best.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "features/sample.h"
#include "support/random.h"

namespace nnue {

class Walks {
 public:
  static constexpr unsigned kOffers = 2;  // of each game in a round

  // A game begins up to `first_plies` after one of `starts`, and again once it is over. Between
  // its rounds come `later_plies`. All those plies keep the material, and no net steers them.
  Walks(std::span<const Sample> starts, size_t games, unsigned first_plies, unsigned later_plies,
        uint64_t seed);
  size_t offers() const { return kOffers * games_.size(); }

  // A position is not `usable` if it is in check, or only fills its game's places.
  void offer(Sample* samples, bool* usable, int threads);

  // Takes the score of each offered position, for its side to move.
  void advance(const int16_t* scores);

 private:
  struct Game {
    Random random;
    bool over = true;
    Position position = {};
    Position offers[kOffers] = {};
    unsigned sound = 0;  // so many of the offers, the first, keep the most material
  };

  void restart(Game& game) const;
  std::optional<Move> likely_move(const Position& position, Random& random) const;
  void play_at_random(Game& game, unsigned plies) const;
  static unsigned find_offers(Game& game, unsigned wanted);

  unsigned first_plies_, later_plies_;
  std::vector<Sample> starts_;
  uint32_t seen_[4][kKing + 1][64] = {};  // the movers' pieces in the starts: [phase][kind][square]
  std::vector<Game> games_;
};

}  // namespace nnue
