// libFuzzer targets for the decoders. FUZZ_TARGET is leb128, or a name in formats/format.h with or
// without its "format".
#include <cstdlib>
#include <string_view>
#include <vector>

#include "features.h"
#include "features/batch.h"
#include "formats/leb128.h"
#include "formats/text_lines.h"
#include "loader/filter.h"
#include "tools/pack.h"
#include "tools/statistics.h"

using namespace nnue;

namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

std::vector<Record> read_all(Format format, Bytes bytes) {
  std::vector<uint8_t> padded(bytes.size() + binpack::kReadAhead);
  std::ranges::copy(bytes, padded.begin());
  std::vector<Record> records;
  // A conversion writes each record at once, before any damage further on has shown.
  DataWriter writers[] = {DataWriter(Format::kBin), DataWriter(Format::kPlain),
                          DataWriter(Format::kBinpack), DataWriter(Format::kBullet),
                          DataWriter(Format::kMarlin)};
  std::string out;
  decode(format, {padded.data(), bytes.size()}, [&](Record r, bool) {
    records.push_back(r);
    r.ply %= Record::kNoResultPly;  // which two of the writers refuse
    for (DataWriter& writer : writers) writer.write(out, r);
  });
  return records;
}

// Whatever was decoded has to be a position, and has to survive every writer.
void check_round_trip(std::vector<Record> records, Format format) {
  DataWriter writer(format);
  std::string out;
  for (Record& record : records) {
    record.ply %= 16384;
    // viriformat stores White's score, and -32768 has no opposite.
    if (format == Format::kViri) record.score = std::max<int16_t>(record.score, -32767);
    writer.write(out, record);
  }
  writer.finish(out);
  if (out.empty()) return;
  const size_t header = format == Format::kBinpack ? binpack::kHeaderBytes : 0;
  try {
    const auto* bytes = reinterpret_cast<const uint8_t*>(out.data());
    const std::vector<Record> again = read_all(format, {bytes + header, out.size() - header});
    require(again.size() == records.size());
    for (size_t i = 0; i < records.size(); ++i) {
      const Sample before(records[i]), after(again[i]);
      require(std::memcmp(&before, &after, sizeof before) == 0);
    }
  } catch (const Malformed&) {
    std::abort();
  }
}

void fuzz_data(Format format, Bytes bytes) {
  static const Sifter sifter = [] {
    Filter filter{true, true, true, true, 1};
    filter.keep_by_pieces.fill(1);
    return Sifter(filter);
  }();
  std::vector<uint8_t> padded(bytes.size() + binpack::kReadAhead);
  std::ranges::copy(bytes, padded.begin());
  std::vector<Sample> samples;
  const Bytes payload(padded.data(), bytes.size());
  sifter.sift(format, payload, {}, 1, samples);
  if (bytes.size() % 16 == 0)
    chunk_statistics(format, payload, 1);  // seldom, for its tables are large
  const std::vector<uint8_t> chosen = sifter.choose(format, payload, 1);
  require(size_t(std::ranges::count(chosen, 1)) == samples.size());
  require(pack_chunk(format, payload, Format::kBinpack, {}).positions == chosen.size());

  if (has_line_records(format)) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    require(text_lines::measure_header(text) <= text.size());
    text_lines::detect_format(text);
  }
  const std::vector<Record> records = read_all(format, bytes);
  for (const Record& record : records) {
    const Position& p = record.position;
    require(p.has_both_kings() && count(p.occupied()) <= 32 && !(p.us & p.them));
    samples.emplace_back(record);
  }
  static const Features all[] = {test_features(11, {"Full_Threats_18", "PP_3Wide"}),
                                 test_features(10, {"Full_Threats_19"}), test_features(12, {})};
  const Features& features = all[samples.size() % 3];
  std::vector<uint64_t> buffer(Batch(features, nullptr, samples.size(), true).bytes / 8);
  const Batch batch(features, reinterpret_cast<uint8_t*>(buffer.data()), samples.size(), true);
  const std::span<const Sample> run(samples);
  batch.fill({&run, 1});
  for (int32_t i = 0; batch.room && i < batch.listed_offsets[2 * batch.size]; ++i) {
    require(size_t(batch.listed[i]) < features.live.size());
  }
  for (Format other : {Format::kBin, Format::kPlain, Format::kBinpack}) {
    check_round_trip(records, other);
  }
  check_round_trip(records, Format::kViri);  // last, since it refuses records without a move
}

template <class T>
void fuzz_leb128(Bytes bytes, size_t count) try {
  std::vector<T> values(count), again(count);
  leb128::decode(bytes, std::span(values));
  std::vector<uint8_t> out(count * leb128::kLongest<T>);
  const size_t size = leb128::encode(std::span<const T>(values), out.data());
  leb128::decode({out.data(), size}, std::span(again));
  require(size <= bytes.size() && values == again);
} catch (const Malformed&) {
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  static const std::string_view target = std::getenv("FUZZ_TARGET");
  const Bytes bytes(data, size);
  if (target == "leb128") {
    const auto values = size_t(std::ranges::count_if(bytes, [](uint8_t b) { return b < 128; }));
    for (size_t count : {values, values / 2, values + 17}) {
      fuzz_leb128<int16_t>(bytes, count);
      fuzz_leb128<int32_t>(bytes, count);
    }
  } else {
    const auto row = std::ranges::find_if(kFormats, [](const FormatTraits& f) {
      return target == f.name || std::string(target) + "format" == f.name;
    });
    require(row != std::end(kFormats));
    fuzz_data(row->format, bytes);
  }
  return 0;
} catch (const Malformed&) {
  return 0;
}
