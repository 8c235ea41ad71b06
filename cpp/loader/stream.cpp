#include "loader/stream.h"

#include <chrono>
#include <utility>

namespace nnue {
namespace {

constexpr uint64_t kMostEmptyChunks = 2048;

}  // namespace

Stream::Stream(std::vector<DataFile> files, Order order, const Filter& filter, Features features,
               size_t batch_size, Cursor start, size_t workers, Selection selection)
    : files_(std::move(files)),
      order_(std::move(order)),
      sifter_(filter),
      selection_(std::move(selection)),
      features_(std::move(features)),
      batch_size_(batch_size),
      next_block_(start.first),
      offset_(start.second) {
  for (const Source& source : order_.sources) {
    window_ += 2 * size_t(std::ceil(source.chunks_per_block));
  }
  window_ += 2 * workers;
  try {
    while (workers_.size() < workers) workers_.emplace_back(&Stream::work, this);
  } catch (...) {
    close();
    throw;
  }
}

void Stream::close() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  work_ready_.notify_all();
  for (std::thread& worker : workers_) worker.join();
  workers_.clear();
}

void Stream::submit(uint8_t* buffer) {
  const Lock lock(mutex_);
  requests_.emplace_back().buffer = buffer;
  work_ready_.notify_one();
}

std::optional<Stream::Progress> Stream::take(double seconds) {
  Lock lock(mutex_);
  if (requests_.empty() || closing_) throw std::logic_error("no batch is on its way");
  // The system clock, because ThreadSanitizer in GCC 12 cannot follow a wait on the steady one.
  const auto deadline = std::chrono::system_clock::now() + std::chrono::duration<double>(seconds);
  batch_ready_.wait_until(lock, deadline, [&] { return requests_.front().done || failure_; });
  if (!requests_.front().done) {
    if (failure_) std::rethrow_exception(failure_);
    return std::nullopt;
  }
  const Progress progress = requests_.front().progress;
  requests_.pop_front();
  return progress;
}

std::pair<std::vector<std::string>, uint64_t> Stream::take_damage() {
  const Lock lock(mutex_);
  return {std::exchange(damage_, {}), tried_};
}

void Stream::work() {
  Lock lock(mutex_);
  try {
    while (!closing_ && !failure_) {
      assign();
      if (!build_batch(lock) && !decode_chunk(lock)) work_ready_.wait(lock);
    }
  } catch (...) {
    if (!lock) lock.lock();
    failure_ = std::current_exception();
    batch_ready_.notify_all();
  }
}

// Hands the positions of finished blocks to the waiting buffers.
void Stream::assign() {
  for (Request& request : requests_) {
    while (request.assigned < batch_size_) {
      if (blocks_.empty() || blocks_.front()->finished < blocks_.front()->draws.size()) return;
      std::shared_ptr<Block>& block = blocks_.front();
      if (offset_ < block->size) {
        const uint64_t n =
            std::min<uint64_t>(block->size - offset_, batch_size_ - request.assigned);
        request.stretches.push_back({block, offset_, offset_ + n});
        request.assigned += n;
        offset_ += n;
        request.progress.cursor = {block->index, offset_};
        request.progress.read += double(block->read) * double(n) / double(block->size);
        empty_chunks_ = 0;
        continue;
      }
      if (!block->size) empty_chunks_ += block->draws.size();
      if (empty_chunks_ > kMostEmptyChunks) {
        throw InputError("the filters kept no position of the last " +
                         std::to_string(empty_chunks_) + " chunks of training data");
      }
      in_window_ -= block->draws.size();
      offset_ = 0;
      release(block);
      blocks_.pop_front();
      work_ready_.notify_all();
    }
  }
}

void Stream::release(std::shared_ptr<Block>& block) {
  if (block.use_count() == 1) {  // exact, since blocks are shared only under the lock
    for (auto& samples : block->kept) spare_.push_back(std::move(samples));
  }
  block.reset();
}

bool Stream::build_batch(Lock& lock) {
  const auto found = std::ranges::find(requests_, false, &Request::started);
  if (found == requests_.end() || found->assigned < batch_size_) return false;
  Request& request = *found;
  request.started = true;
  work_ready_.notify_one();  // the next one may be ready too

  lock.unlock();
  std::vector<std::span<const Sample>> runs;
  for (const auto& [block, begin, end] : request.stretches) block->slice(begin, end, runs);
  Batch(features_, request.buffer, batch_size_).fill(runs);
  lock.lock();

  for (Stretch& stretch : request.stretches) release(stretch.block);
  request.done = true;
  batch_ready_.notify_one();
  return true;
}

bool Stream::decode_chunk(Lock& lock) {
  if (in_window_ >= window_) return false;
  while (blocks_.empty() || blocks_.back()->started == blocks_.back()->draws.size()) {
    Block& fresh = *blocks_.emplace_back(std::make_shared<Block>());
    fresh.index = next_block_++;
    fresh.draws = order_.block(fresh.index);
    fresh.kept.resize(fresh.draws.size());
  }
  Block& block = *blocks_.back();
  const Draw draw = block.draws[block.started];
  std::vector<Sample>& kept = block.kept[block.started++];
  ++in_window_;
  if (!spare_.empty()) {
    kept = std::move(spare_.back());
    spare_.pop_back();
  }

  lock.unlock();
  uint64_t read = 0;
  std::string damage;
  try {
    files_[draw.chunk->file].read(draw.chunk->chunk, [&](Format format, Bytes payload) {
      read = sifter_.sift(format, payload, selection_, draw.seed, kept);
    });
  } catch (const InputError& error) {
    damage = error.what();
    kept.clear();
  }
  lock.lock();

  if (!damage.empty() && damaged_.insert(draw.chunk).second) damage_.push_back(damage);
  block.size += kept.size();
  block.read += read;
  ++block.finished;
  ++tried_;
  return true;
}

}  // namespace nnue
