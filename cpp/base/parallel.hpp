// Parallel loops, interrupts and progress. Threads start and join inside a call, so `fork` is safe.
//
// A cost is a count of operations: rows times the operations on each. One addition counts 1, and
// other operations have the weights in formula/tape.hpp. No cost depends on a clock or on the SIMD
// width, so a budget in these units gives the same search on every processor.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>

namespace rootn {

/// One call into the library: its thread count, its progress and its interrupt callback.
class Job {
 public:
  /// `poll(progress)` runs on the constructing thread about every 50 ms, and throws to interrupt.
  explicit Job(std::function<void(double)> poll);
  ~Job();
  Job(const Job&) = delete;

 private:
  friend void check_interrupt();
  friend void report_progress(double);
  friend void parallel_for(std::ptrdiff_t, double, const std::function<void(std::ptrdiff_t)>&);

  std::function<void(double)> poll_;
  std::chrono::steady_clock::time_point next_poll_;
  std::atomic<double> progress_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  int thread_count_;  // 0: every CPU that the process may use
  Job* outer_job_;
};

/// Sets the thread count. A `count` of 0 restores OMP_NUM_THREADS, or else the usable CPUs.
void set_threads(int count);

/// The threads that a call from this thread may use.
int count_threads();

/// Limits the calls from this thread to `count` threads, or removes the limit if that is 0. It lets
/// a pool of Python threads share the thread count.
void limit_threads(int count);

/// Throws if the job was interrupted. Long loops call it every few milliseconds, on any thread.
void check_interrupt();

/// Records the completed fraction of the job. Ignored inside `parallel_for_with_progress`.
void report_progress(double fraction);

/// Runs task(0) ... task(count - 1), on several threads if their total `cost` is high enough.
/// Nested calls are serial. Tasks write separate outputs, which callers combine in a fixed order.
void parallel_for(std::ptrdiff_t count, double cost,
                  const std::function<void(std::ptrdiff_t)>& task);

/// As `parallel_for`, for tasks that make up the whole job. It reports the fraction completed.
void parallel_for_with_progress(std::ptrdiff_t count, double cost,
                                const std::function<void(std::ptrdiff_t)>& task);

}  // namespace rootn
