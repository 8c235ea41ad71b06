#include "bindings/tools.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "loader/filter.h"
#include "support/random.h"
#include "tools/pack.h"
#include "tools/statistics.h"
#include "tools/walks.h"

namespace nnue::bindings {
namespace {

using ChunkSpan = std::pair<uint64_t, uint64_t>;  // a chunk's offset and length

// Returns use(format, payload), which runs without the GIL.
template <class Use>
auto from_chunk(const DataFile& file, ChunkSpan place, Use&& use) {
  const nb::gil_scoped_release released;
  std::optional<decltype(use(Format{}, Bytes{}))> result;
  file.read({place.first, place.second, 0},
            [&](Format format, Bytes payload) { result = use(format, payload); });
  return std::move(*result);
}

template <class T>
std::span<const T> span_of(const std::optional<Array<const T>>& array) {
  return array ? std::span(array->data(), array->size()) : std::span<const T>();
}

nb::tuple to_python(Label label) { return nb::make_tuple(label.ply, label.result); }

nb::tuple to_python(Packed packed) {
  return nb::make_tuple(nb::bytes(packed.bytes.data(), packed.bytes.size()),
                        to_bytes(std::move(packed.ends)), packed.positions, to_python(packed.first),
                        to_python(packed.last));
}

void bind_packing(nb::module_& m) {
  m.attr("FULL_CHUNK") = binpack::kFullChunk;
  m.attr("NO_SCORE") = Record::kNoScore;
  m.def("same_game", [](std::pair<int, int> last, std::pair<int, int> next) {
    return same_game({last.first, last.second}, {next.first, next.second});
  });
  m.def(
      "pack_chunk",
      [](const DataFile& file, ChunkSpan place, Format target,
         const std::optional<Array<const uint8_t>>& kept,
         const std::optional<Array<const int16_t>>& scores, bool mark, bool apart) {
        const Changes changes{span_of(kept), span_of(scores), mark, apart};
        return to_python(from_chunk(file, place, [&](Format format, Bytes payload) {
          return pack_chunk(format, payload, target, changes);
        }));
      },
      "file"_a, "place"_a, "target"_a, "kept"_a = nb::none(), "scores"_a = nb::none(),
      "mark"_a = false, "apart"_a = false);
  m.def("pack_game", [](Format target, std::string_view fen, const std::vector<std::string>& moves,
                        const std::vector<int16_t>& scores, int result_for_white) {
    return to_python(pack_game(target, fen, moves, scores, result_for_white));
  });
  m.def("pack_samples", [](Format target, const Array<const uint8_t>& samples) {
    return to_python(pack_samples(target, view_as<Sample>(samples)));
  });
  m.def("gather", [](const Array<const uint8_t>& bytes, const Array<const int64_t>& ends,
                     const Array<const int64_t>& order) {
    return to_bytes(
        gather(view_as<uint8_t>(bytes), {ends.data(), ends.size()}, {order.data(), order.size()}));
  });
}

void bind_walks(nb::module_& m) {
  nb::class_<Walks>(m, "Walks")
      .def("__init__",
           [](Walks* self, const Array<const uint8_t>& starts, size_t games, unsigned first_plies,
              unsigned later_plies, uint64_t seed) {
             new (self) Walks(view_as<Sample>(starts), games, first_plies, later_plies, seed);
           })
      .def_prop_ro("offers", &Walks::offers)
      .def(
          "offer",
          [](Walks& walks, const Array<uint8_t>& samples, const Array<bool>& usable, int threads) {
            auto* out = reinterpret_cast<Sample*>(sized(samples, walks.offers() * sizeof(Sample)));
            walks.offer(out, sized(usable, walks.offers()), threads);
          },
          "samples"_a.noconvert(), "usable"_a.noconvert(), "threads"_a, NoGil())
      .def("advance", [](Walks& walks, const Array<const int16_t>& scores) {
        walks.advance(sized(scores, walks.offers()));
      });
}

}  // namespace

void bind_tools(nb::module_& m) {
  bind_walks(m);
  bind_packing(m);
  m.def("choose", [](const DataFile& file, ChunkSpan place, const Filter& filter, uint64_t seed,
                     uint64_t number) {
    return to_bytes(from_chunk(file, place, [&](Format format, Bytes payload) {
      return Sifter(filter).choose(format, payload, mix(seed, number));
    }));
  });
  m.def("count_records", [](const DataFile& file, ChunkSpan place) {
    return from_chunk(file, place, [](Format format, Bytes payload) {
      uint64_t records = 0;
      decode(format, payload,
             [&](const Record&, bool) __attribute__((always_inline)) { ++records; });
      return records;
    });
  });
  m.def("all_samples", [](const DataFile& file, ChunkSpan place) {
    return to_bytes(from_chunk(file, place, [](Format format, Bytes payload) {
      std::vector<Sample> samples;
      samples.reserve(payload.size() / 2);  // pages that stay unused cost nothing
      decode(format, payload, [&](Record r, bool) { samples.emplace_back(r); });
      return samples;
    }));
  });
  m.def("chunk_statistics", [](const DataFile& file, ChunkSpan place, int least_imbalance) {
    Statistics t = from_chunk(file, place, [&](Format format, Bytes payload) {
      return chunk_statistics(format, payload, least_imbalance);
    });
    nb::dict counts, totals;
    counts["pieces"] = to_bytes(std::move(t.pieces));
    counts["results"] = to_bytes(std::move(t.results));
    counts["moves"] = to_bytes(std::move(t.moves));
    counts["plies"] = to_bytes(std::move(t.plies));
    counts["scores"] = to_bytes(std::move(t.scores));
    counts["outcomes"] = to_bytes(std::move(t.outcomes));
    totals["games"] = t.games;
    totals["placeholders"] = t.placeholders;
    totals["tactical"] = t.tactical;
    totals["unlikely_results"] = t.unlikely_results;
    totals["balanced"] = t.balanced;
    return nb::make_tuple(counts, totals, to_python(t.first), to_python(t.last));
  });
}

}  // namespace nnue::bindings
