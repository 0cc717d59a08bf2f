#include "models/markov/recursions/segment_boundaries.hpp"

#include <numeric>

#include "base/parallel.hpp"
#include "simd/lane_count.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kMinBurnInLength = 24;
constexpr Index kCheapTransfer = 8192;  // rows times states, below which no burn-in is tried

double largest(const double* x, int n) { return *std::max_element(x, x + n); }

/// log of the sum of exp(term(i)).
template <class Term>
double log_sum(int n, Term term) {
  int maximum = 0;
  for (int i = 1; i < n; ++i)
    if (!(term(i) <= term(maximum))) maximum = i;
  if (!std::isfinite(term(maximum))) return term(maximum);
  double sum = 1;
  for (int i = 0; i < n; ++i)
    if (i != maximum) sum += std::exp(term(i) - term(maximum));
  return term(maximum) + std::log(sum);
}

}  // namespace

SegmentBoundarySolver::SegmentBoundarySolver(const EvaluatedChain& at,
                                             const SegmentPartition& partition,
                                             BoundaryPasses passes)
    : partition_(partition),
      segments_(partition.segments),
      passes_(std::move(passes)),
      n_(at.chain.states),
      log_alpha_in_(n_ + 1, segments_.size()),
      log_beta_in_(Matrix::Zero(n_, segments_.size())),
      log_alpha_out_(n_ + 1, segments_.size()),
      log_beta_out_(n_, segments_.size()),
      log_uniform_(Vector::Constant(n_, -std::log(n_))) {
  runs_.reserve(segments_.size());
  for (const Index k : partition.order) {
    const Segment& segment = segments_[k];
    const double* distribution =
        segment.first ? at.initial.log_distribution(segment.sequence) : log_uniform_.data();
    std::copy_n(distribution, n_, log_alpha_in_.col(k).data());
    runs_.push_back(run(k));
  }
}

Run SegmentBoundarySolver::run(Index k) {
  return {segments_[k].begin,
          segments_[k].length,
          log_alpha_in_.col(k).data(),
          log_beta_in_.col(k).data(),
          log_alpha_out_.col(k).data(),
          log_beta_out_.col(k).data(),
          &segments_[k]};
}

void SegmentBoundarySolver::attach(Matrix& links, Index size) {
  const auto has_boundary = [](const Segment& segment) { return !segment.first || !segment.last; };
  links.resize(size, std::ranges::count_if(segments_, has_boundary));
  std::vector<double*> pointers;
  for (Index used = 0; const Segment& segment : segments_)
    pointers.push_back(has_boundary(segment) ? links.col(used++).data() : nullptr);
  for (std::size_t i = 0; i < runs_.size(); ++i) runs_[i].link = pointers[partition_.order[i]];
}

void SegmentBoundarySolver::run_in_parallel(const std::vector<Run>& runs,
                                            const std::function<void(Runs)>& pass, double cost) {
  if (runs.empty()) return;
  const Index count = runs.size(), each = simd::get_lane_count() * (1 + 512 / runs[0].length);
  parallel_for(
      (count + each - 1) / each, cost * passes_.cost_per_row * count * runs[0].length,
      [&](Index k) { pass(Runs(runs).subspan(k * each, std::min(each, count - k * each))); });
}

/// Whether two vectors of logarithms differ only by a constant. NaN compares as equal, since it
/// cannot be corrected.
bool SegmentBoundarySolver::agree(const double* a, const double* b) const {
  const double max_a = largest(a, n_), max_b = largest(b, n_);
  for (int j = 0; j < n_; ++j) {
    const double x = a[j] - max_a, y = b[j] - max_b;
    if (std::abs(x - y) > passes_.tolerance + 1e-15 * std::min(-x, -y)) return false;
  }
  return true;
}

/// The rows next to segment k, from which its `log_alpha_in` or its `log_beta_in` is guessed.
Run SegmentBoundarySolver::create_burn_in(Index k, Direction direction, Index burn_in_length,
                                          double* scratch) {
  const Segment& neighbour = segments_[k - direction];
  const Index length = std::min(burn_in_length, neighbour.length);
  if (direction == kBackward)
    return {neighbour.begin,     length,  log_uniform_.data(),
            log_uniform_.data(), scratch, log_beta_in_.col(k).data()};
  return {segments_[k].begin - length, length, log_uniform_.data(), nullptr,
          log_alpha_in_.col(k).data(), scratch};
}

/// Twice the burn-in length after which two different starts agree at a few boundaries; 0 if none
/// is so short.
Index SegmentBoundarySolver::find_burn_in_length() {
  constexpr int kProbedBoundaryCount = 4;
  std::vector<Index> indices;
  for (Index k = 0, seen = 0; k < std::ssize(segments_); ++k)
    if (!segments_[k].first &&
        seen++ * kProbedBoundaryCount >= std::ssize(indices) * partition_.boundary_count)
      indices.push_back(k);
  Vector log_nonuniform(n_);
  for (int j = 0; j < n_; ++j) log_nonuniform[j] = -1 - 5 * std::fmod(0.618 * j, 1);
  Matrix ends(n_ + 1, 2 * indices.size());
  for (Index burn_in_length = kMinBurnInLength; 2 * burn_in_length <= segments_[indices[0]].length;
       burn_in_length += burn_in_length / 2) {
    std::vector<Run> runs;
    for (Index i = 0; i < ends.cols(); ++i) {
      Run& trial =
          runs.emplace_back(create_burn_in(indices[i / 2], kForward, burn_in_length, nullptr));
      trial.log_alpha_out = ends.col(i).data();
      if (i % 2) trial.log_alpha_in = log_nonuniform.data();
    }
    passes_.forward(runs);
    Index agreeing = 0;
    for (Index i = 0; i < ends.cols(); i += 2)
      agreeing += agree(runs[i].log_alpha_out, runs[i + 1].log_alpha_out);
    if (agreeing == std::ssize(indices)) return 2 * burn_in_length;
  }
  return 0;
}

void SegmentBoundarySolver::guess(Index burn_in_length) {
  std::vector<Run> forward, backward;
  for (Index k = 0; k < std::ssize(segments_); ++k) {
    if (!segments_[k].first)
      forward.push_back(create_burn_in(k, kForward, burn_in_length, nullptr));
    if (!segments_[k].last && passes_.backward)
      backward.push_back(
          create_burn_in(k, kBackward, burn_in_length, log_alpha_out_.col(k).data()));
  }
  run_in_parallel(forward, passes_.forward, 1);
  run_in_parallel(backward, passes_.backward, 2);
}

void SegmentBoundarySolver::chain_transfers() {
  const Index count = segments_.size();
  Matrix transfers((n_ + 1) * n_, count);
  std::vector<Run> runs = runs_;
  for (Index i = 0; i < count; ++i)
    runs[i].log_alpha_out = transfers.col(partition_.order[i]).data();
  run_in_parallel(runs, passes_.transfer, n_);
  for (Index k = 0; k < count; ++k) {
    // Entry (j, i) becomes the log-density of the segment and of next state j, from state i.
    Eigen::Map<Matrix> T(transfers.col(k).data(), n_ + 1, n_);
    const double maximum = std::max(T.row(n_).maxCoeff(), -1e300);
    for (int i = 0; i < n_; ++i) T.col(i).head(n_).array() += T(n_, i) - maximum;
    for (int j = 0; j < n_; ++j)
      log_alpha_out_(j, k) = log_sum(n_, [&](int i) { return log_alpha_in_(i, k) + T(j, i); });
    const double total = log_sum(n_, [&](int j) { return log_alpha_out_(j, k); });
    log_alpha_out_(n_, k) = maximum + total;
    if (segments_[k].last) continue;
    log_alpha_in_.col(k + 1) = log_alpha_out_.col(k).array() - (total == -kInfinity ? 0 : total);
  }
  for (Index k = count - 1; k >= 0 && passes_.backward; --k) {
    if (segments_[k].first) continue;
    const Eigen::Map<Matrix> T(transfers.col(k).data(), n_ + 1, n_);
    for (int i = 0; i < n_; ++i)
      log_beta_in_(i, k - 1) = log_sum(n_, [&](int j) { return T(j, i) + log_beta_in_(j, k); });
    log_beta_in_.col(k - 1).array() -= std::max(log_beta_in_.col(k - 1).maxCoeff(), -1e300);
  }
}

/// Recomputes segments whose boundary value was inconsistent. Each waits for its neighbour, but not
/// for any other.
void SegmentBoundarySolver::repair(Direction direction, std::vector<bool>& changed) {
  const bool forward = direction == kForward;
  Matrix &used = forward ? log_alpha_in_ : log_beta_in_,
         &computed = forward ? log_alpha_out_ : log_beta_out_;
  const auto is_source = [&](Index k) { return forward ? segments_[k].first : segments_[k].last; };
  const auto is_sink = [&](Index k) { return forward ? segments_[k].last : segments_[k].first; };
  // Whether the backward pass could use doubles was judged from `log_alpha_in`.
  std::vector<bool> stale = changed, waiting(changed.size());
  const auto is_inconsistent = [&](Index k) {
    return stale[k] ||
           (!is_source(k) && !agree(used.col(k).data(), computed.col(k - direction).data()));
  };
  std::vector<Index> candidates(segments_.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  while (true) {
    std::vector<Index> ready;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const Index k = candidates[i];
      const bool inconsistent = is_inconsistent(k);
      waiting[k] = inconsistent && !is_source(k) && is_inconsistent(k - direction);
      if (inconsistent && !waiting[k]) ready.push_back(k);
      if (!inconsistent && !is_sink(k) && waiting[k + direction])
        candidates.push_back(k + direction);
    }
    if (ready.empty()) return;
    std::vector<Run> runs;
    candidates.clear();
    for (const Index k : ready) {
      if (!is_source(k)) used.col(k).head(n_) = computed.col(k - direction).head(n_);
      if (!is_sink(k)) candidates.push_back(k + direction);
      changed[k] = true, stale[k] = false;
      runs.push_back(run(k));
    }
    check_interrupt();
    run_in_parallel(runs, forward ? passes_.forward : passes_.backward, forward ? 1 : 2);
  }
}

void SegmentBoundarySolver::solve(const std::function<void(Index, Runs)>& pass,
                                  double cost_per_row) {
  const auto run_tasks = [&](const std::vector<Index>& tasks) {
    const double rows = double(partition_.rows) * tasks.size() / partition_.count_tasks();
    parallel_for(tasks.size(), rows * cost_per_row, [&](Index i) {
      const Index task = tasks[i], first = partition_.tasks[task];
      const Runs runs = Runs(runs_).subspan(first, partition_.tasks[task + 1] - first);
      pass ? pass(task, runs) : passes_.forward(runs);
    });
  };
  std::vector<Index> tasks(partition_.count_tasks());
  std::iota(tasks.begin(), tasks.end(), 0);
  if (!partition_.boundary_count) return run_tasks(tasks);

  const bool transfers = passes_.transfer && n_ <= simd::get_lane_count();
  const Index burn_in_length =
      transfers && partition_.rows * n_ < kCheapTransfer ? 0 : find_burn_in_length();
  if (!burn_in_length && transfers) {
    chain_transfers();
    if (pass) run_tasks(tasks);
    return;
  }
  guess(burn_in_length ? burn_in_length : partition_.rows);
  run_tasks(tasks);

  std::vector<bool> changed(segments_.size());
  repair(kForward, changed);
  if (passes_.backward) repair(kBackward, changed);
  std::erase_if(tasks, [&](Index task) {
    const auto first = partition_.order.begin();
    return std::none_of(first + partition_.tasks[task], first + partition_.tasks[task + 1],
                        [&](Index k) { return changed[k]; });
  });
  if (pass) run_tasks(tasks);
}

}  // namespace rootn::hmm
