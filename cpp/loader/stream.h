// The endless stream of training batches. Workers decode chunks ahead and fill the caller's
// buffers; which positions go where is settled under one lock, in order, so the batches do not
// depend on the number of workers.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "features/batch.h"
#include "loader/block.h"

namespace nnue {

using Cursor = std::pair<uint64_t, uint64_t>;  // block, and offset within it

class Stream {
 public:
  struct Progress {
    Cursor cursor;    // where the next batch begins
    double read = 0;  // the positions that were decoded for this batch
  };

  Stream(std::vector<DataFile> files, Order order, const Filter& filter, Features features,
         size_t batch_size, Cursor start, size_t workers, Selection selection = {});
  ~Stream() { close(); }

  // Queues a buffer for the next batch. It has to stay valid until it is taken, or until close().
  void submit(uint8_t* buffer);

  // Waits for the oldest buffer; nothing if it is not full in time.
  std::optional<Progress> take(double seconds);

  // One message for each damaged chunk met since the last call, and the chunks tried in all.
  std::pair<std::vector<std::string>, uint64_t> take_damage();

  void close();
  size_t batch_bytes() const { return Batch(features_, nullptr, batch_size_).bytes; }

 private:
  struct Stretch {
    std::shared_ptr<Block> block;
    uint64_t begin, end;
  };
  struct Request {
    uint8_t* buffer = nullptr;
    std::vector<Stretch> stretches;
    size_t assigned = 0;
    Progress progress;
    bool started = false, done = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  void work();
  void assign();
  bool build_batch(Lock& lock);
  bool decode_chunk(Lock& lock);
  void release(std::shared_ptr<Block>& block);

  const std::vector<DataFile> files_;
  const Order order_;
  const Sifter sifter_;
  const Selection selection_;
  const Features features_;
  const size_t batch_size_;
  size_t window_ = 0;  // the most chunks that are decoded and not yet assigned

  std::mutex mutex_;
  std::condition_variable work_ready_, batch_ready_;
  std::deque<std::shared_ptr<Block>> blocks_;
  std::deque<Request> requests_;
  // Emptied vectors, for reuse: fresh memory would cost a page fault every 100 samples.
  std::vector<std::vector<Sample>> spare_;
  uint64_t next_block_, offset_;
  uint64_t in_window_ = 0, tried_ = 0;  // chunks
  uint64_t empty_chunks_ = 0;           // in a row, of which the filters kept nothing
  std::set<const TrainingChunk*> damaged_;
  std::vector<std::string> damage_;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace nnue
