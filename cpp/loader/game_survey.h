// Lists the games of a chunk, and measures whether its record order preserves games at all.
#pragma once

#include <vector>

#include "formats/data_file.h"

namespace nnue {

struct GameEntry {
  uint64_t key, record_count;
};

// A segment is a maximal sequence of records that continues_game connects. Search-tree samples
// are not counted.
struct GameSurvey {
  std::vector<GameEntry> games;  // the segments that are eligible for validation
  uint64_t record_count = 0, segment_count = 0;
  uint64_t similar_record_count = 0;   // records similar to their predecessor in the segment
  uint64_t resumed_segment_count = 0;  // segments that begin similar to a recent segment's end
};

// Throws Malformed.
GameSurvey survey_games(Format format, Bytes payload, bool legacy_rule);

}  // namespace nnue
