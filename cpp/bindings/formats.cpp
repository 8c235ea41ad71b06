#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/bindings.h"
#include "chess/notation.h"
#include "formats/data_file.h"
#include "formats/leb128.h"
#include "formats/text_converter.h"
#include "formats/text_lines.h"

namespace nnue::bindings {
namespace {

std::pair<uint64_t, uint64_t> place(const Chunk& chunk) { return {chunk.offset, chunk.length}; }

template <class T>
void bind_leb128(nb::module_& m) {
  m.def(
      "encode_leb128",
      [](const Array<const T>& values) {
        constexpr size_t kPiece = 1 << 16;
        std::vector<uint8_t> out, piece(kPiece * leb128::kLongest<T>);
        {
          const nb::gil_scoped_release released;
          out.reserve(values.size() + values.size() / 4);
          for (size_t at = 0; at < values.size(); at += kPiece) {
            const std::span<const T> part(values.data() + at, std::min(kPiece, values.size() - at));
            out.insert(out.end(), piece.data(), piece.data() + leb128::encode(part, piece.data()));
          }
        }
        return to_bytes(std::move(out));
      },
      "values"_a.noconvert());
  m.def(
      "decode_leb128",
      [](const Array<const uint8_t>& payload, const Array<T>& values) {
        leb128::decode(view_as<uint8_t>(payload), std::span(values.data(), values.size()));
      },
      "payload"_a, "values"_a.noconvert(), NoGil());
}

void bind_text_lines(nb::module_& m) {
  m.attr("NO_RESULT_PLY") = Record::kNoResultPly;
  m.def("detect_text_format", [](std::string_view head) {
    try {
      return text_lines::detect_format(head);
    } catch (const Malformed& error) {
      throw add_line_number(error, head);
    }
  });
  nb::class_<TextConverter>(m, "TextConverter")
      .def(nb::init<Format, Format, bool, TextConverter::ScaleCallback>(), "source"_a, "target"_a,
           "skip_damaged"_a, "get_scale"_a.none())
      .def("convert_lines",
           [](TextConverter& converter, std::string_view text) {
             const std::string output = converter.convert_lines(text);
             return nb::bytes(output.data(), output.size());
           })
      .def("finish",
           [](TextConverter& converter) {
             const std::string output = converter.finish();
             return nb::bytes(output.data(), output.size());
           })
      .def_ro("position_count", &TextConverter::position_count)
      .def_ro("damaged_count", &TextConverter::damaged_count);
}

}  // namespace

void bind_formats(nb::module_& m) {
  nb::enum_<Format> formats(m, "Format");
  for (const FormatTraits& row : kFormats) formats.value(row.name, row.format);
  formats.def_prop_ro("has_moves", [](Format format) { return has_moves(format); })
      .def_prop_ro("has_plies", [](Format format) { return has_plies(format); })
      .def_prop_ro("has_scores", [](Format format) { return has_scores(format); })
      .def_prop_ro("has_centipawns", [](Format format) { return traits(format).layout.centipawns; })
      .def_prop_ro("is_text", [](Format format) { return traits(format).text; })
      .def_prop_ro("writable", [](Format format) { return traits(format).writable; });

  nb::class_<DataFile>(m, "DataFile")
      .def(nb::init<std::filesystem::path, Format>())
      .def(
          "chunk_at",
          [](const DataFile& file, uint64_t offset) { return place(file.chunk_at(offset)); },
          NoGil())
      .def(
          "chunk_near",
          [](const DataFile& file, uint64_t offset) { return place(file.chunk_near(offset)); },
          NoGil())
      .def("index", [](const DataFile& file) {
        std::vector<Chunk> chunks;
        {
          const nb::gil_scoped_release released;
          chunks = file.index();
        }
        return to_bytes(std::move(chunks));
      });

  nb::class_<DataWriter>(m, "DataWriter")
      .def(nb::init<Format>())
      .def("convert",
           [](DataWriter& writer, const DataFile& file, uint64_t offset, uint64_t length,
              nb::callable sink, uint64_t most) {
             constexpr size_t kPiece = 1 << 20;
             std::string out;
             uint64_t records = 0;
             const auto drain = [&] {
               sink(nb::bytes(out.data(), out.size()));
               out.clear();
             };
             file.read({offset, length, 0}, [&](Format format, Bytes payload) {
               decode(format, payload, [&](Record record, bool) {
                 if (records == most) return;
                 if (writer.write(out, record)) ++records;
                 if (out.size() >= kPiece) drain();
               });
             });
             drain();
             return records;
           })
      .def("finish", [](DataWriter& writer) {
        std::string out;
        writer.finish(out);
        return nb::bytes(out.data(), out.size());
      });

  m.def("parse_fen", [](std::string_view fen) {
    Record record;
    record.position = parse_fen(fen, record.full_move);
    const Sample sample(record);
    return nb::bytes(&sample, sizeof sample);
  });
  bind_text_lines(m);
  bind_leb128<int16_t>(m);
  bind_leb128<int32_t>(m);
}

}  // namespace nnue::bindings
