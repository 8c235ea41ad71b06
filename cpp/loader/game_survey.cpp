#include "loader/game_survey.h"

#include <array>

#include "loader/game_boundaries.h"
#include "loader/holdout.h"

namespace nnue {
namespace {

constexpr size_t kRecentSegments = 16;
constexpr unsigned kMaxChangedSquares = 8;

// Whether two occupancies, in either orientation, differ by no more than a few plies would explain.
bool are_similar(Bitboard a, Bitboard b) {
  const unsigned changed_squares = std::min(count(a ^ b), count(a ^ __builtin_bswap64(b)));
  return changed_squares <= std::min(kMaxChangedSquares, count(a) / 2);
}

}  // namespace

GameSurvey survey_games(Format format, Bytes payload, bool legacy_rule) {
  GameSurvey survey;
  std::array<Bitboard, kRecentSegments> recent_ends = {};
  Record previous;
  StoredGame game;
  bool is_first_segment = true;
  decode(format, payload, [&](const Record& r, bool is_stem) __attribute__((always_inline)) {
    const Bitboard occupied = r.position.occupied();
    if (game.length() && is_stem && !continues_game(previous, r, format, legacy_rule)) {
      if (!is_outside_games(previous, format)) {
        if (game.is_game() && !is_first_segment)
          survey.games.push_back({game.key(), game.length()});
        recent_ends[survey.segment_count % kRecentSegments] = previous.position.occupied();
      }
      is_first_segment = false;
      game = {};
    }
    if (!is_outside_games(r, format)) {
      ++survey.record_count;
      if (game.length()) {
        survey.similar_record_count += are_similar(occupied, previous.position.occupied());
      } else {
        ++survey.segment_count;
        survey.resumed_segment_count += std::ranges::any_of(
            recent_ends, [occupied](Bitboard end) { return are_similar(occupied, end); });
      }
    }
    game.add(r.position);
    previous = r;
  });
  return survey;
}

}  // namespace nnue
