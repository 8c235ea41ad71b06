#include "tools/statistics.h"

namespace nnue {

Statistics chunk_statistics(Format format, Bytes payload, int least_imbalance) {
  Statistics stats;
  Trail trail(format);
  const bool plies = has_plies(format);
  uint64_t read = 0, games = 0, placeholders = 0, tactical = 0, balanced = 0;
  double unlikely_results = 0;
  decode(format, payload, [&](const Record& r, bool is_stem) __attribute__((always_inline)) {
    const Position& p = r.position;
    games += trail.starts_game(r, is_stem);
    const bool placeholder = trail.pass(r, is_stem), is_tactical = captures(r) | p.in_check();
    if (!read++) stats.first = trail.last();
    ++stats.pieces[std::min(count(p.occupied()), 32u)];
    ++stats.results[size_t(r.result + 1)];
    ++stats.moves[r.move.type];
    ++stats.scores[size_t(r.score + 32768)];
    stats.plies[r.ply] += plies;
    if (is_tree_sample(r)) return;  // it has no result, and these filters pass it
    if (std::abs(r.score) <= Statistics::kCurveReach) {
      stats.outcomes[size_t(3 * (r.score + Statistics::kCurveReach) + r.result + 1)] +=
          !(placeholder | is_tactical);
    }
    placeholders += placeholder, tactical += is_tactical;
    if (plies) unlikely_results += 1 - kResultModel.chance(r.score, r.ply, r.result);
    if (least_imbalance > 0) balanced += imbalance(p) < least_imbalance;
  });
  stats.games = plies ? games : 0;
  stats.placeholders = double(placeholders), stats.tactical = double(tactical),
  stats.balanced = double(balanced);
  stats.unlikely_results = unlikely_results;
  stats.last = trail.last();
  return stats;
}

}  // namespace nnue
