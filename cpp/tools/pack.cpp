#include "tools/pack.h"

#include "chess/notation.h"

namespace nnue {
namespace {

class Packer {
 public:
  explicit Packer(Format format)
      : writer_(format, SIZE_MAX), chained_(format == Format::kBinpack) {}

  void add(const Record& record) {
    if (writer_.write(packed_.bytes, record)) ++packed_.positions;
  }
  void end_game() {
    writer_.end_game(packed_.bytes);
    const size_t size = (chained_ ? writer_.chains().payload() : packed_.bytes).size();
    if (size > (packed_.ends.empty() ? 0 : packed_.ends.back())) packed_.ends.push_back(size);
  }
  Packed finish() {
    end_game();
    if (chained_) packed_.bytes = std::move(writer_.chains().payload());
    return std::move(packed_);
  }

 private:
  DataWriter writer_;
  bool chained_;
  Packed packed_;
};

// From .binpack to .binpack, chains keep their bytes; decoding only finds where they end.
Packed copy_chains(Bytes payload) {
  Packed packed;
  Trail trail(Format::kBinpack);
  uint64_t positions = 0;
  size_t end = 0;
  binpack::decode(
      payload,
      [&](const Record& r, bool is_stem) __attribute__((always_inline)) {
        if (trail.starts_game(r, is_stem) && end) packed.ends.push_back(end);
        trail.pass(r, is_stem);
        if (!positions++) packed.first = trail.last();
      },
      [&](size_t offset) { end = offset; });
  if (end) packed.ends.push_back(end);
  packed.bytes.assign(reinterpret_cast<const char*>(payload.data()), end);
  packed.positions = positions;
  packed.last = trail.last();
  return packed;
}

template <class T>
T entry(std::span<const T> values, size_t i, T otherwise) {
  if (values.empty()) return otherwise;
  if (i >= values.size()) throw Malformed("the file has changed since it was opened");
  return values[i];
}

}  // namespace

Packed pack_chunk(Format source, Bytes payload, Format target, const Changes& changes) {
  const bool unchanged = changes.kept.empty() && changes.scores.empty() && !changes.apart;
  if (unchanged && source == Format::kBinpack && target == source) return copy_chains(payload);
  Packer packer(target);
  Trail trail(source);
  Label first;
  size_t i = 0;
  decode(source, payload, [&](const Record& r, bool is_stem) __attribute__((always_inline)) {
    if (changes.apart || trail.starts_game(r, is_stem)) packer.end_game();
    trail.pass(r, is_stem);
    if (!i) first = trail.last();
    const bool kept = entry<uint8_t>(changes.kept, i, true);
    if (kept || changes.mark) {
      Record changed = r;
      changed.score = kept ? entry(changes.scores, i, r.score) : Record::kNoScore;
      packer.add(changed);
    }
    ++i;
  });
  Packed packed = packer.finish();
  if (!changes.apart) packed.first = first, packed.last = trail.last();
  return packed;
}

Packed pack_game(Format target, std::string_view fen, std::span<const std::string> moves,
                 std::span<const int16_t> scores, int result_for_white) {
  if (moves.size() != scores.size()) throw std::invalid_argument("each move needs a score");
  while (!scores.empty() && scores.back() == Record::kNoScore) {
    scores = scores.first(scores.size() - 1);
  }
  Record r;
  const Position& p = r.position;
  r.position = parse_fen(fen, r.full_move);
  r.begin_game(r.full_move, result_for_white);
  Packer packer(target);
  bool begun = false;
  for (size_t i = 0; i < scores.size(); ++i) {
    require_sound(p);
    const Move move = parse_move(moves[i], p);
    r.set_move(move);
    r.score = scores[i];
    begun |= r.score != Record::kNoScore;
    if (begun) packer.add(r);
    r.advance(move, p.kind_at(move.from));
  }
  return packer.finish();
}

Packed pack_samples(Format target, std::span<const Sample> samples) {
  Packer packer(target);
  for (const Sample& sample : samples) {
    packer.add(
        {.position = sample.position(), .move = {}, .score = sample.score, .ply = kTreeSamplePly});
    packer.end_game();
  }
  return packer.finish();
}

std::vector<uint8_t> gather(Bytes bytes, std::span<const int64_t> ends,
                            std::span<const int64_t> order) {
  std::vector<Bytes> games;
  games.reserve(order.size());
  size_t size = 0;
  for (const int64_t game : order) {
    if (size_t(game) >= ends.size()) throw std::out_of_range("there is no such game");
    const auto begin = size_t(game ? ends[size_t(game) - 1] : 0), end = size_t(ends[size_t(game)]);
    if (begin > end || end > bytes.size()) throw std::out_of_range("a game is outside the bytes");
    games.push_back(bytes.subspan(begin, end - begin));
    size += end - begin;
  }
  std::vector<uint8_t> out(size);
  auto next = out.begin();
  for (const Bytes game : games) next = std::ranges::copy(game, next).out;
  return out;
}

}  // namespace nnue
