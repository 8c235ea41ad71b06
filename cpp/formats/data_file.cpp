#include "formats/data_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "formats/text_lines.h"
#include "support/random.h"

namespace nnue {
namespace {

constexpr uint64_t kChunkBytes = 1 << 20;
constexpr size_t kFingerprintBytes = 256;
constexpr size_t kLongestTextRecord = 1 << 16;

std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail(0);
  }
  Reader(const Reader&) = delete;
  ~Reader() { close(descriptor_); }

  uint64_t size() const { return uint64_t(std::max<off_t>(0, lseek(descriptor_, 0, SEEK_END))); }

  // Stops short only at the end of the file.
  size_t read(uint64_t offset, void* to, size_t length) const {
    size_t done = 0;
    while (done < length) {
      const ssize_t n =
          pread(descriptor_, static_cast<char*>(to) + done, length - done, off_t(offset + done));
      if (n == 0) break;
      if (n < 0 && errno != EINTR) fail(offset + done);
      if (n > 0) done += size_t(n);
    }
    return done;
  }

  std::vector<uint8_t> bytes(uint64_t offset, size_t length) const {
    std::vector<uint8_t> result(length);
    result.resize(read(offset, result.data(), length));
    return result;
  }

 private:
  [[noreturn]] void fail(uint64_t offset) const {
    const std::string cause = std::generic_category().message(errno);
    throw InputError(path_.string() + (offset ? ": byte " + std::to_string(offset) : "") + ": " +
                     cause);
  }

  const std::filesystem::path& path_;
  int descriptor_;
};

Chunk next_binpack_chunk(const Reader& file, uint64_t offset, uint64_t size) {
  uint8_t header[binpack::kHeaderBytes] = {};
  const size_t got = file.read(offset, header, sizeof header);
  if (std::memcmp(header, "BINP", std::min<size_t>(got, 4)) != 0) {
    throw Malformed("damaged: a chunk does not begin with BINP", offset);
  }
  const uint64_t length = load<uint32_t>(header + 4);
  if (length > binpack::kLargestChunk) {
    throw Malformed("a chunk claims " + std::to_string(length) + " bytes; the limit is 100 MiB",
                    offset);
  }
  if (const uint64_t end = offset + sizeof header + length; end > size) {
    throw Malformed("truncated: the last chunk lacks " + std::to_string(end - size) + " bytes",
                    offset);
  }
  return {offset + sizeof header, length, 0};
}

Chunk next_records(Format format, uint64_t offset, uint64_t size) {
  const size_t record = traits(format).record_bytes;
  if (const uint64_t spare = size % record) {
    const std::string name = format == Format::kBin ? "Stockfish's .bin" : traits(format).name;
    throw Malformed("truncated, or not " + name + ": the last record has " + std::to_string(spare) +
                        " of " + std::to_string(record) + " bytes",
                    size - spare);
  }
  return {offset, std::min(kChunkBytes - kChunkBytes % record, size - offset), 0};
}

Chunk next_viri_chunk(const Reader& file, uint64_t offset, uint64_t size) {
  if (const uint64_t cut = offset + kChunkBytes; cut + viri::kLongestGame < size) {
    if (const auto end = viri::any_game_end(file.bytes(cut, 4096))) {
      return {offset, kChunkBytes + *end, 0};
    }
  }
  // Very short and very long games have to be walked through, and the last may be cut off.
  const auto bytes = file.bytes(offset, kChunkBytes + viri::kLongestGame);
  size_t length = 0;
  while (length < std::min<size_t>(kChunkBytes, bytes.size())) {
    const auto end = viri::game_end(bytes, length);
    if (!end) {
      throw Malformed(offset + bytes.size() == size ? "truncated: the last game has no end"
                                                    : "a game has more than 65,535 moves",
                      offset + length);
    }
    length = *end;
  }
  return {offset, length, 0};
}

// The offset just past the first record that ends in `text`, which may begin mid-line; else npos.
size_t text_record_end(Format format, std::string_view text) {
  if (format == Format::kPlain) return plain::first_record_end(text);
  const size_t end = text.find_first_of("\r\n");
  return end == text.npos ? end : end + 1;
}

Chunk next_text_chunk(const Reader& file, Format format, uint64_t offset, uint64_t size) {
  if (offset == 0 && has_line_records(format)) {
    offset = text_lines::measure_header(as_text(file.bytes(0, kLongestTextRecord)));
  }
  const uint64_t cut = offset + kChunkBytes;
  if (cut + kLongestTextRecord >= size) return {offset, size - offset, 0};
  for (const size_t window : {size_t(512), kLongestTextRecord}) {
    std::string text(window, '\0');
    file.read(cut, text.data(), window);
    const size_t end = text_record_end(format, text);
    if (end != text.npos) return {offset, kChunkBytes + end, 0};
  }
  throw Malformed(format == Format::kPlain ? "no line 'e' ends a record in the next 64 KiB"
                                           : "a line is longer than 64 KiB",
                  cut);
}

Chunk next_chunk(const Reader& file, Format format, uint64_t offset, uint64_t size) {
  if (format == Format::kBinpack) return next_binpack_chunk(file, offset, size);
  if (traits(format).text) return next_text_chunk(file, format, offset, size);
  if (format == Format::kViri) return next_viri_chunk(file, offset, size);
  return next_records(format, offset, size);
}

// Moves may spell BINP by chance, but then no second header lies where the length points.
std::optional<uint64_t> find_binpack_header(const Reader& file, uint64_t from, uint64_t size) {
  const uint64_t last = std::min(size, from + binpack::kLargestChunk + binpack::kHeaderBytes);
  for (uint64_t base = from; base < last; base += kChunkBytes) {
    const auto bytes = file.bytes(base, kChunkBytes + binpack::kHeaderBytes);
    const std::string_view text = as_text(bytes);
    for (size_t at = 0; (at = text.find("BINP", at)) != text.npos; ++at) {
      if (at + binpack::kHeaderBytes > text.size()) break;
      const uint64_t length = load<uint32_t>(bytes.data() + at + 4);
      const uint64_t end = base + at + binpack::kHeaderBytes + length;
      if (length && (end == size || as_text(file.bytes(end, 4)) == "BINP")) return base + at;
    }
  }
  return std::nullopt;
}

// An offset, soon after `from`, at which a chunk could begin.
std::optional<uint64_t> find_boundary(const Reader& file, Format format, uint64_t from,
                                      uint64_t size) {
  if (format == Format::kBinpack) return find_binpack_header(file, from, size);
  if (traits(format).text) {
    const size_t end = text_record_end(format, as_text(file.bytes(from, kLongestTextRecord)));
    return end == std::string_view::npos ? std::nullopt : std::optional(from + end);
  }
  if (const size_t record = traits(format).record_bytes) return from - from % record;
  from -= from % viri::kWordBytes;
  const auto end = viri::any_game_end(file.bytes(from, viri::kLongestGame));
  return end ? std::optional(from + *end) : std::nullopt;
}

uint64_t fingerprint(const Reader& file, const Chunk& chunk) {
  uint64_t words[kFingerprintBytes / 8] = {}, hash = chunk.length;
  const uint64_t length = std::min<uint64_t>(sizeof words, chunk.length);
  for (const uint64_t offset : {chunk.offset, chunk.offset + chunk.length - length}) {
    file.read(offset, words, length);
    for (const uint64_t word : words) hash = mix(hash, word);
  }
  return hash;
}

uint64_t line_number(const Reader& file, uint64_t offset) {
  std::string text(kChunkBytes, '\0');
  uint64_t line = 1;
  for (uint64_t at = 0; at < offset; at += kChunkBytes) {
    const size_t got = file.read(at, text.data(), std::min(kChunkBytes, offset - at));
    line += uint64_t(std::count(text.data(), text.data() + got, '\n'));
  }
  return line;
}

// marlinformat and viriformat derive the ply from the move number and the side to move.
bool preserves_ply(Format format, const Record& record) {
  if (format != Format::kMarlin && format != Format::kViri) return has_plies(format);
  return record.ply % 2 == record.position.black;
}

}  // namespace

bool read_record(Format format, Bytes payload, size_t& offset, Record& record) {
  if (format == Format::kPlain) return plain::read(as_text(payload), offset, record);
  if (has_line_records(format))
    return text_lines::read_record(format, as_text(payload), offset, record);
  const size_t size = traits(format).record_bytes;
  if (offset + size > payload.size()) return false;
  const auto read = format == Format::kBin ? bin::read : marlin::read;
  record = read(payload.data() + offset, offset);
  offset += size;
  return true;
}

std::vector<Chunk> DataFile::index() const try {
  const Reader file(path_);
  const uint64_t size = file.size();
  std::vector<Chunk> chunks;
  for (uint64_t offset = 0; offset < size;) {
    Chunk chunk = next_chunk(file, format_, offset, size);
    chunk.fingerprint = fingerprint(file, chunk);
    if (chunk.length) chunks.push_back(chunk);
    offset = chunk.offset + chunk.length;
  }
  return chunks;
} catch (const Malformed& error) {
  reject(error.what(), error.offset);
}

Chunk DataFile::chunk_at(uint64_t offset) const try {
  const Reader file(path_);
  return next_chunk(file, format_, offset, file.size());
} catch (const Malformed& error) {
  reject(error.what(), error.offset);
}

Chunk DataFile::chunk_near(uint64_t offset) const {
  const Reader file(path_);
  const uint64_t boundary = find_boundary(file, format_, offset, file.size()).value_or(0);
  return chunk_at(boundary < file.size() ? boundary : 0);
}

Bytes DataFile::load_chunk(const Chunk& chunk) const {
  thread_local std::vector<uint8_t> buffer;
  if (chunk.length > binpack::kLargestChunk) reject("a chunk is over 100 MiB", chunk.offset);
  buffer.resize(std::max<size_t>(buffer.size(), chunk.length + binpack::kReadAhead));
  if (Reader(path_).read(chunk.offset, buffer.data(), chunk.length) < chunk.length) {
    reject("the file has become shorter since it was opened", chunk.offset);
  }
  return {buffer.data(), chunk.length};
}

void DataFile::reject(const std::string& cause, uint64_t offset) const {
  std::string place = "byte " + std::to_string(offset);
  if (traits(format_).text) {
    place = "line " + std::to_string(line_number(Reader(path_), offset)) + " (" + place + ")";
  }
  throw InputError(path_.string() + ": " + place + ": " + cause);
}

DataWriter::DataWriter(Format format, size_t full_chunk) : format_(format), binpack_(full_chunk) {
  if (!traits(format).writable) throw std::invalid_argument("this format is only read");
}

bool DataWriter::write(std::string& out, const Record& given) {
  if (given.score == Record::kNoScore && !has_moves(format_)) return false;
  if (given.ply == Record::kNoResultPly && !preserves_ply(format_, given)) {
    throw Malformed(std::string("a position has no result, and ") + traits(format_).name +
                    " would store it as a draw; write a .binpack, .bin or .plain");
  }
  Record record = given;
  if (record.position.castling && !traits(format_).chess960) record.drop_chess960_castling();
  switch (format_) {
    case Format::kBinpack:
      binpack_.write(out, record);
      break;
    case Format::kBin:
      bin::write(out, record);
      break;
    case Format::kPlain:
      plain::write(out, record);
      break;
    case Format::kBullet:
      bullet::write(out, record);
      break;
    case Format::kViri:
      viri_.write(out, record);
      break;
    case Format::kMarlin:
      marlin::write(out, record);
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace nnue
