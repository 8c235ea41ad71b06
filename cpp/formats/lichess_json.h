// One line of Lichess's evaluation dump:
//   {"fen": FEN, "evals": [{"depth": N, "pvs": [{"cp" or "mate": N, "line": MOVES}, ...]}, ...]}
#pragma once

#include <string_view>

namespace nnue::lichess_json {

// The unparsed values of the first variation of the deepest search. Absent ones are empty.
struct Evaluation {
  std::string_view fen, centipawns, mate, moves;
};

// `line` starts with '{'. Throws Malformed.
Evaluation extract_evaluation(std::string_view line);

}  // namespace nnue::lichess_json
