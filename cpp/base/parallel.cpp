#include "base/parallel.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <future>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/cpu_quota.hpp"

#ifdef __linux__
#include <sched.h>
#endif

namespace rootn {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(50);
/// Several times the cost of starting a thread.
constexpr double kMinCostPerThread = 2e6;

struct Cancelled {};

struct ThreadState {
  Job* job = nullptr;
  bool is_polling = false;
  bool is_in_parallel_loop = false;
  bool is_in_batch = false;
};
thread_local ThreadState state;
std::atomic<int> requested_thread_count = 0;
thread_local int thread_limit = 0;

/// Sets a flag until the end of the scope.
class ScopedFlag {
 public:
  explicit ScopedFlag(bool& flag) : flag_(flag), previous_value_(std::exchange(flag, true)) {}
  ~ScopedFlag() { flag_ = previous_value_; }

 private:
  bool& flag_;
  bool previous_value_;
};

int count_usable_cpus() {
#ifdef __linux__
  static const double quota = read_cpu_quota("");
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return std::min<double>(CPU_COUNT(&cpus), std::ceil(quota));
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

/// 0 if there is no request.
int get_requested_thread_count() {
  if (const int count = thread_limit ? thread_limit : requested_thread_count.load()) return count;
  const char* text = std::getenv("OMP_NUM_THREADS");
  return text ? std::max(0, std::atoi(text)) : 0;
}

}  // namespace

int count_threads() {
  const int count = get_requested_thread_count();
  return count ? count : count_usable_cpus();
}

void limit_threads(int count) { thread_limit = count; }

Job::Job(std::function<void(double)> poll)
    : poll_(std::move(poll)),
      next_poll_(Clock::now() + kPollInterval),
      thread_count_(get_requested_thread_count()),
      outer_job_(std::exchange(state.job, this)) {
  state.is_polling = true;
}

Job::~Job() { state.job = outer_job_; }

void set_threads(int count) { requested_thread_count = count; }

void check_interrupt() {
  Job* job = state.job;
  if (!job) return;
  if (job->is_cancelled_) throw Cancelled{};
  if (state.is_polling && Clock::now() >= job->next_poll_) {
    job->poll_(job->progress_);
    job->next_poll_ = Clock::now() + kPollInterval;
  }
}

void report_progress(double fraction) {
  if (state.job && !state.is_in_batch) state.job->progress_ = fraction;
}

void parallel_for(std::ptrdiff_t count, double cost,
                  const std::function<void(std::ptrdiff_t)>& task) {
  Job* job = state.job;
  double thread_count = std::min<double>(count, cost / kMinCostPerThread);
  if (thread_count >= 2 && job && !state.is_in_parallel_loop)
    thread_count = std::min<double>(thread_count,
                                    job->thread_count_ ? job->thread_count_ : count_usable_cpus());
  else
    thread_count = 1;
  if (thread_count < 2) {
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      if (i) check_interrupt();
      task(i);
    }
    return;
  }

  std::atomic<std::ptrdiff_t> next = 0;
  std::exception_ptr error;
  const auto run_and_record_error = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      if (!job->is_cancelled_.exchange(true)) error = std::current_exception();
    }
  };
  const auto run_tasks = [&] {
    const ScopedFlag nested(state.is_in_parallel_loop);
    for (std::ptrdiff_t i; (i = next++) < count;) {
      check_interrupt();
      task(i);
    }
  };
  std::vector<std::future<void>> workers;
  try {
    while (workers.size() + 2 <= thread_count)
      workers.push_back(std::async(std::launch::async, [&, is_in_batch = state.is_in_batch] {
        state = {.job = job, .is_in_batch = is_in_batch};
        run_and_record_error(run_tasks);
      }));
  } catch (const std::system_error&) {
    // The system's thread limit is reached. The threads that started run all the tasks.
  }
  run_and_record_error(run_tasks);
  for (auto& worker : workers)
    while (worker.wait_for(kPollInterval) != std::future_status::ready)
      run_and_record_error(check_interrupt);
  job->is_cancelled_ = false;
  if (error) std::rethrow_exception(error);
}

void parallel_for_with_progress(std::ptrdiff_t count, double cost,
                                const std::function<void(std::ptrdiff_t)>& task) {
  parallel_for(count, cost, [&](std::ptrdiff_t i) {
    report_progress(double(i) / count);
    const ScopedFlag inner(state.is_in_batch);
    task(i);
  });
}

}  // namespace rootn
