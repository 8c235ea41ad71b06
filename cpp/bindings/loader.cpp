#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "loader/game_survey.h"
#include "loader/stream.h"

namespace nnue::bindings {
namespace {

using ChunkSpan = std::pair<uint64_t, uint64_t>;  // a chunk's offset and length

template <class Use>
auto read_chunk(const DataFile& file, ChunkSpan place, Use&& use) {
  const nb::gil_scoped_release released;
  decltype(use(Format{}, Bytes{})) result;
  file.read({place.first, place.second, 0},
            [&](Format format, Bytes payload) { result = use(format, payload); });
  return result;
}

void bind_holdout(nb::module_& m) {
  nb::enum_<Side>(m, "Side")
      .value("all", Side::kAll)
      .value("training", Side::kTraining)
      .value("held_out_games", Side::kHeldOutGames);
  nb::class_<PositionSet>(m, "PositionSet")
      .def(nb::init<size_t>())
      .def("insert", [](PositionSet& set, const Array<const uint8_t>& keys) {
        const nb::gil_scoped_release released;
        for (const uint64_t key : view_as<uint64_t>(keys)) set.insert(key);
      });
  nb::class_<Selection>(m, "Selection")
      .def(nb::init<Side, std::shared_ptr<PositionSet>, double, bool>(), "side"_a,
           "excluded"_a = nb::none(), "held_out_fraction"_a = 0.0, "legacy_rule"_a = false)
      .def_ro("side", &Selection::side)
      .def_ro("held_out_fraction", &Selection::held_out_fraction);
  m.def("survey_games", [](const DataFile& file, ChunkSpan span, bool legacy_rule) {
    GameSurvey survey = read_chunk(file, span, [&](Format format, Bytes payload) {
      return survey_games(format, payload, legacy_rule);
    });
    return nb::make_tuple(to_bytes(std::move(survey.games)), survey.record_count,
                          survey.segment_count, survey.similar_record_count,
                          survey.resumed_segment_count);
  });
}

void bind_filters(nb::module_& m) {
  nb::class_<Filter>(m, "Filter")
      .def(nb::init<bool, bool, bool, bool, int, int, unsigned, std::vector<double>, ByPieceCount,
                    double>(),
           "skip_unscored"_a, "skip_placeholders"_a, "skip_tactical"_a, "skip_unlikely"_a,
           "least_imbalance"_a, "largest_score"_a, "skipped_moves"_a, "keep_by_ply"_a,
           "keep_by_pieces"_a, "tree_sample_copies"_a);

  m.def("expected_counts",
        [](const DataFile& file, uint64_t offset, uint64_t length, const Filter& filter) {
          const ExpectedCounts counts =
              read_chunk(file, {offset, length}, [&](Format format, Bytes payload) {
                return Sifter(filter).expected_counts(format, payload);
              });
          return std::tuple(counts.read, counts.by_pieces, counts.tree_samples);
        });
  m.def("sift", [](const DataFile& file, ChunkSpan place, const Filter& filter,
                   const Selection& selection, uint64_t seed) {
    return to_bytes(read_chunk(file, place, [&](Format format, Bytes payload) {
      std::vector<Sample> kept;
      Sifter(filter).sift(format, payload, selection, seed, kept);
      return kept;
    }));
  });
  m.def("position_keys", [](const DataFile& file, ChunkSpan place, const Filter& filter,
                            const Selection& selection) {
    return to_bytes(read_chunk(file, place, [&](Format format, Bytes payload) {
      return Sifter(filter).keys(format, payload, selection);
    }));
  });
  m.def("find_copied_game_keys",
        [](const DataFile& file, ChunkSpan span, const Filter& filter, const Selection& selection) {
          return to_bytes(read_chunk(file, span, [&](Format format, Bytes payload) {
            return Sifter(filter).find_copied_game_keys(format, payload, selection);
          }));
        });
}

}  // namespace

void bind_loader(nb::module_& m) {
  bind_features(m);
  bind_holdout(m);
  bind_filters(m);

  // For each source: its chunks' files, offsets and lengths, and its chunks a block.
  using Column = Array<const uint64_t>;
  using Sources = std::vector<std::tuple<Column, Column, Column, double>>;
  nb::class_<Order>(m, "Order")
      .def("__init__",
           [](Order* self, const Sources& sources, uint64_t seed, uint64_t rank, uint64_t ranks) {
             Order order{{}, seed, rank, ranks};
             for (const auto& [files, offsets, lengths, rate] : sources) {
               const size_t size = files.size();
               if (!size || !(rate > 0)) throw std::invalid_argument("a source is empty");
               const uint64_t *offset = sized(offsets, size), *length = sized(lengths, size);
               Source& source = order.sources.emplace_back(Source{{}, rate});
               for (size_t i = 0; i < size; ++i) {
                 source.chunks.push_back({{offset[i], length[i], 0}, files.data()[i]});
               }
             }
             new (self) Order(std::move(order));
           })
      .def("block", [](const Order& order, uint64_t index) {
        std::vector<std::pair<size_t, uint64_t>> places;
        for (const Draw& draw : order.block(index)) {
          places.emplace_back(draw.chunk->file, draw.chunk->chunk.offset);
        }
        return places;
      });

  nb::class_<Stream>(m, "Stream")
      .def(nb::init<std::vector<DataFile>, Order, const Filter&, Features, size_t, Cursor, size_t,
                    Selection>())
      .def(
          "submit",
          [](Stream& stream, const Array<uint8_t>& buffer) {
            stream.submit(sized(buffer, stream.batch_bytes()));
          },
          "buffer"_a.noconvert())
      .def(
          "take",
          [](Stream& stream, double seconds) -> std::optional<std::pair<Cursor, double>> {
            const auto progress = stream.take(seconds);
            if (!progress) return std::nullopt;
            return std::pair(progress->cursor, progress->read);
          },
          NoGil())
      .def("take_damage",
           [](Stream& stream) {
             const auto [messages, tried] = stream.take_damage();
             nb::list texts;
             for (const auto& text : messages)
               texts.append(nb::steal(PyUnicode_DecodeFSDefault(text.c_str())));
             return nb::make_tuple(texts, tried);
           })
      .def("close", &Stream::close, NoGil());
}

}  // namespace nnue::bindings
