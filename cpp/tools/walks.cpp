#include "tools/walks.h"

#include <algorithm>
#include <cstdlib>

#include "chess/moves.h"
#include "support/error.h"

namespace nnue {
namespace {

constexpr int kDecided = 700;             // a score that ends a game
constexpr unsigned kLongestShuffle = 40;  // plies without a capture or a pawn's move
constexpr unsigned kTries = 24;           // for a likely move, before any sound one will do

unsigned phase_of(const Position& position) { return (count(position.occupied()) - 1) / 8; }

unsigned any_square(Bitboard squares, Random& random) {
  return lowest(nth_bit(squares, random.below(count(squares))));
}

// A sample has no castling rights, so a king and rook on their first squares get them.
Position position_with_castling(const Sample& sample) {
  Position position = sample.position();
  position.castling = kBackRanks;
  position.keep_classical_castling();
  return position;
}

bool can_be_played(const Position& position) {
  const MoveList list = pseudo_legal_moves(position);
  const auto legal = [&](const Move& move) { return after_move(position, move).has_value(); };
  return !(position.pawns() & kBackRanks) && std::any_of(list.moves, list.moves + list.size, legal);
}

}  // namespace

Walks::Walks(std::span<const Sample> starts, size_t games, unsigned first_plies,
             unsigned later_plies, uint64_t seed)
    : first_plies_(first_plies), later_plies_(later_plies) {
  for (const Sample& start : starts) {
    if (!start.is_sound() || !can_be_played(start.position())) continue;
    starts_.push_back(start);
    const Position p = start.position();
    for (Bitboard b = p.us; b; b &= b - 1) {
      ++seen_[phase_of(p)][p.kind_at(lowest(b))][lowest(b) ^ (p.black ? 56 : 0)];
    }
  }
  if (starts_.empty()) throw InputError("no starting position has a legal move");
  for (size_t i = 0; i < games; ++i) games_.push_back({Random(mix(seed, i))});
}

void Walks::restart(Game& game) const {
  game.position = position_with_castling(starts_[game.random.below(uint32_t(starts_.size()))]);
  play_at_random(game, game.random.below(first_plies_ + 1));
  game.over = false;
}

// A piece goes to a square that is n times rarer in the starts only one time in n. That is
// Metropolis's rule, so kings stay at home and knights off the rim about as often as they do there.
std::optional<Move> Walks::likely_move(const Position& p, Random& random) const {
  const unsigned from = any_square(p.us, random), kind = p.kind_at(from);
  Bitboard targets = kAttacks.reach(kind, p.black, from, p.occupied()) & ~p.us & ~p.kings();
  if (kind == kPawn) targets &= ~kBackRanks;
  if (!targets) return std::nullopt;
  if (kind == kPawn && random.below(2)) return std::nullopt;  // pawns are many, and never go back
  const unsigned to = any_square(targets, random), flip = p.black ? 56 : 0;
  const uint32_t* seen = seen_[phase_of(p)][kind];
  const auto least = uint32_t(1 + starts_.size() / 4096);  // so that no square is ruled out
  const bool likely = random.below(least + seen[from ^ flip]) < least + seen[to ^ flip];
  if (!likely && !(bit(to) & p.them)) return std::nullopt;
  return Move{from, to};
}

void Walks::play_at_random(Game& game, unsigned plies) const {
  Position& position = game.position;
  int available = best_exchange(position);
  const auto play_likely_move = [&] {
    for (unsigned tries = 0; tries < kTries; ++tries) {
      const std::optional<Move> move = likely_move(position, game.random);
      const std::optional<Position> next = move ? after_move(position, *move) : std::nullopt;
      if (!next) continue;
      const int reply = best_exchange(*next);
      if (reply > material_gain(position, *move)) continue;
      position = *next, available = reply;
      return true;
    }
    return false;
  };
  for (; plies; --plies) {
    if (!available && !position.in_check() && play_likely_move()) continue;
    if (!find_offers(game, 1)) return;
    position = game.offers[0], available = best_exchange(position);
  }
}

// Returns how many there are. Moves are tried in a random order, until one has proved sound.
unsigned Walks::find_offers(Game& game, unsigned wanted) {
  struct Tried {
    Position position;
    int material;
  };
  const Position& position = game.position;
  const int available = best_exchange(position);
  MoveList list = pseudo_legal_moves(position);
  Tried best[kOffers + 1];           // by falling material
  unsigned found = 0, captures = 0;  // those that may win what is available come first in the list
  for (unsigned i = 0; i < list.size && available; ++i) {
    if (material_gain(position, list.moves[i]) < available) continue;
    std::swap(list.moves[i], list.moves[captures++]);
  }
  while (list.size && (found < wanted || best[0].material < available)) {
    const bool must_capture = captures && (!found || best[0].material < available);
    const unsigned drawn = must_capture ? --captures : game.random.below(list.size);
    const Move move = list.moves[drawn];
    list.moves[drawn] = list.moves[--list.size];
    const std::optional<Position> next = after_move(position, move);
    if (!next) continue;
    const int material = std::min(available, material_gain(position, move) - best_exchange(*next));
    unsigned at = found;
    for (; at && best[at - 1].material < material; --at) best[at] = best[at - 1];
    best[at] = {*next, material};
    found = std::min(found + 1, wanted);
  }
  game.sound = 0;
  for (unsigned i = 0; i < found; ++i) {
    game.offers[i] = best[i].position;
    game.sound += best[i].material == best[0].material;
  }
  return found;
}

void Walks::offer(Sample* samples, bool* usable, [[maybe_unused]] int threads) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 64)
  for (size_t i = 0; i < games_.size(); ++i) {
    Game& game = games_[i];
    if (!game.over) play_at_random(game, later_plies_);
    unsigned found;
    while (game.over || !(found = find_offers(game, kOffers))) restart(game);
    for (unsigned j = 0; j < kOffers; ++j) {
      Record record;
      record.position = game.offers[std::min(j, found - 1)];
      record.result = Sample::kNoResult;
      samples[kOffers * i + j] = Sample(record);
      usable[kOffers * i + j] = j < found && !record.position.in_check();
    }
  }
}

void Walks::advance(const int16_t* scores) {
  for (Game& game : games_) {
    const int16_t* const best = std::min_element(scores, scores + game.sound);
    game.position = game.offers[best - scores];
    const bool decided = std::abs(*best) > kDecided;
    game.over =
        decided || game.position.rule50 > kLongestShuffle || count(game.position.occupied()) < 4;
    scores += kOffers;
  }
}

}  // namespace nnue
