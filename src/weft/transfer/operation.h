#pragma once

#include <atomic>
#include <cstdint>

namespace weft {

class Engine;

/// A transfer that starts now and finishes later. It can run again and again, once at a time, and allocates nothing.
class Operation {
 public:
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Returns at once if nothing is under way. All operations advance while one is waited for.
  void wait();
  /// Whether it has finished. Never blocks.
  bool test();
  /// For destructors: waits, or gives the job up if an exception is under way. Either way the buffers are free after.
  void settle() noexcept;

  /// Says that each run will be waited for with no work in between, though `start` begins it.
  void set_needed_at_once(bool is_needed) { is_needed_at_once_ = is_needed; }

  virtual uint64_t received_bytes() const { return 0; }

 protected:
  explicit Operation(Engine& engine) : engine_(engine) {}

  /// Throws unless the last run has finished. Call it before changing what a run reads.
  void check_idle() const;
  void finish() { finished_ = true; }

  Engine& engine_;

 private:
  friend class Engine;

  // The engine calls these under its lock, from the caller's thread or its own.
  virtual void begin() = 0;
  /// Does a little of the work without blocking, and says whether there was any. Calls `finish` last of all.
  virtual bool advance() = 0;

  bool is_needed_at_once_ = false;
  bool finished_ = false;
  /// Cleared once the engine has let go of this object. A job that fails leaves it set.
  std::atomic<bool> running_ = false;
  Operation* next_ = nullptr;
};

}  // namespace weft
