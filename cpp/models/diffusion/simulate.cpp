#include "models/diffusion/simulate.hpp"

#include "base/parallel.hpp"
#include "formula/evaluator.hpp"
#include "models/diffusion/lane_random.hpp"
#include "simd/lane_count.hpp"

namespace rootn::sde {
namespace {

constexpr int kGroupSize = 128;                          // paths that share each run of the tape
constexpr int kColumnStride = kGroupSize + 8;            // a power of two would share cache sets
constexpr double kMaxSteps = 16384, kMaxArrivals = 1e4;  // per interval
constexpr int kRedraws = 16, kMaxRejections = 80;  // after the redraws, each retry halves the step

/// One path. Its proposal is stored in a row of the tape's columns until the coefficients there are
/// known.
class PathSimulator {
 public:
  PathSimulator(const Simulation& s, Index path, double* proposal, double* record)
      : s_(s),
        m_(s.method.states),
        count_(s.coefficients.row_outputs.size() - 1),
        proposal_(proposal),
        record_(record),
        stepper_(Stepper::make(s.method, s.seeds[path], s.antithetic && path % 2)),
        is_formula_(s.method.kind == Method::formula),
        step_column_(m_ + 1 + s.covariates.cols() + s.parameters.cols()),
        workspace_(2 * m_ + count_),
        hazard_(stepper_->exponential()) {
    for (Index i = 0; i < m_; ++i) proposed(i) = s.starts(path, i);
    for (Index j = 0; j < s.parameters.cols(); ++j)
      proposed(m_ + 1 + s.covariates.cols() + j) = s.parameters(path, j);
    set_time(0, 0);
    if (is_formula_) proposed(step_column_) = 0;
  }

  bool finished() const { return recorded_ == s_.times.size(); }
  bool waiting() const { return waiting_; }
  double& proposed(Index column) { return proposal_[column * kColumnStride]; }

  /// Accepts or rejects the proposal, given its coefficients, and makes the next.
  void advance(const double* const* outputs, int lane) {
    double size = std::abs(outputs[count_][lane]);
    if (is_formula_)
      for (int i = 0; i < m_; ++i) proposed(i) = outputs[i][lane];
    for (int i = 0; i < m_; ++i) size += std::abs(proposed(i));
    if (size < kInfinity)
      accept(outputs, lane);
    else if (size == kInfinity || !recorded_ || ++rejections_ > kMaxRejections)
      mark_failed();
    if (!finished()) jumping_ ? propose_jump() : propose_step();
  }

  /// Takes over at the current proposal from `leader`, which has scheduled this path's steps so
  /// far.
  void copy_schedule(const PathSimulator& leader) {
    workspace_ = leader.workspace_;
    for (int i = 0; i < m_; ++i) state()[i] = proposed(i);
    recorded_ = leader.recorded_, ends_at_observation_ = leader.ends_at_observation_;
    done_ = leader.done_, proposed_done_ = leader.proposed_done_;
  }

  Index get_recorded_count() const { return recorded_; }
  Index get_step_column() const { return step_column_; }

  void set_jump_sizes(const double* sizes, Index count) {
    sizes_.assign(sizes, sizes + count);
    propose_jump();
  }

 private:
  double* state() { return workspace_.data(); }
  double* coefficients() { return workspace_.data() + m_; }

  void accept(const double* const* outputs, int lane) {
    for (int k = 0; k < count_; ++k) coefficients()[k] = outputs[k][lane];
    for (int i = 0; i < m_; ++i) state()[i] = proposed(i);
    if (ends_at_observation_) {
      for (int i = 0; i < m_; ++i) record_[recorded_ * m_ + i] = state()[i];
      ++recorded_;
    }
    hazard_ = jumping_ ? stepper_->exponential() : hazard_ - proposal_hazard_;
    jumping_ = ends_at_jump_, done_ = proposed_done_, rejections_ = 0;
  }

  void mark_failed() {
    std::fill(record_ + recorded_ * m_, record_ + s_.times.size() * m_, kNaN);
    recorded_ = s_.times.size();
  }

  void propose_step() {
    const double interval = s_.times[recorded_] - s_.times[recorded_ - 1];
    const double requested_steps = interval * coefficients()[count_ - 2];
    const double jumps = interval * coefficients()[count_ - 1];
    if (jumps > kMaxArrivals) return mark_failed();
    const bool smooth = requested_steps < kMaxSteps;
    const double step_count = std::max<double>(smooth ? requested_steps : kMaxSteps, s_.min_steps);
    const double steps = (1 - done_) * step_count - 1e-6;
    double fraction = steps > 1 ? (1 - done_) / std::ceil(steps) : 1 - done_;
    if (rejections_ > kRedraws) fraction = std::ldexp(fraction, kRedraws - rejections_);
    ends_at_jump_ = jumps * fraction > hazard_;
    if (ends_at_jump_) fraction = hazard_ / jumps;
    proposal_hazard_ = jumps * fraction;

    double* next = is_formula_ ? state() : coefficients() + count_;
    if (is_formula_)
      set_step_columns(interval * fraction);
    else
      stepper_->step(state(), coefficients(), interval * fraction, smooth, next);
    for (int i = 0; i < m_; ++i) proposed(i) = next[i];
    ends_at_observation_ = fraction == 1 - done_ && !ends_at_jump_;
    ends_at_observation_ ? set_time(recorded_, 0)
                         : set_time(recorded_ - 1, done_ + fraction, interval);
  }

  void set_step_columns(double length) {
    proposed(step_column_) = length;
    for (Index j = 0; j < s_.covariates.cols(); ++j)
      proposed(step_column_ + 1 + j) = s_.covariates(recorded_ - 1, j);
  }

  void propose_jump() {
    if (is_formula_) proposed(step_column_) = 0;
    ends_at_observation_ = ends_at_jump_ = false, waiting_ = sizes_.empty();
    for (int i = m_ - 1; i >= 0; --i) {
      proposed(i) = state()[i] + (waiting_ ? 0 : sizes_.back());
      if (!waiting_) sizes_.pop_back();
    }
  }

  void set_time(Index interval, double done, double length = 0) {
    proposed_done_ = done;
    proposed(m_) = s_.times[interval] + done * length;
    for (Index j = 0; j < s_.covariates.cols(); ++j)
      proposed(m_ + 1 + j) = s_.covariates(std::min(interval, s_.covariates.rows() - 1), j);
  }

  const Simulation& s_;
  int m_, count_;
  double *proposal_, *record_;
  std::unique_ptr<Stepper> stepper_;
  bool is_formula_;
  Index step_column_;
  std::vector<double> workspace_;  // the state, the coefficients, and the next state
  std::vector<double> sizes_;      // of jumps to come
  Index recorded_ = 0;
  double done_ = 0, proposed_done_ = 0;  // fractions of the current interval
  double hazard_, proposal_hazard_ = 0;  // until the next jump, and by the proposal
  bool ends_at_observation_ = true, ends_at_jump_ = false;  // how the proposal ends
  bool jumping_ = false, waiting_ = false;
  int rejections_ = 0;
};

/// Paths that share each run of the tape.
struct PathGroup {
  /// Until each has finished or waits for the size of a jump.
  void run_until_blocked(const Simulation& s) {
    if (is_in_lockstep && simulators[0].finished()) return;
    const Tape& tape = s.coefficients;
    std::vector<const double*> columns, outputs(tape.row_outputs.size());
    for (Index j = 0; j < table.cols(); ++j) columns.push_back(table.col(j).data());
    Evaluator evaluator(tape, s.constants.data());
    const int count = simulators.size(), lane_count = simd::get_lane_count();
    const int lanes = (count + lane_count - 1) / lane_count * lane_count;
    for (Index round = 1, active_count = count; active_count; ++round) {
      if (round % 4096 == 0) check_interrupt();
      evaluator.run_block(columns.data(), 0, lanes);
      if (round == 1)
        for (std::size_t j = 0; j < outputs.size(); ++j) outputs[j] = evaluator.get_row_output(j);
      if (is_in_lockstep && !can_share_step(outputs.data(), s.method.states)) {
        for (int i = 1; i < count; ++i) simulators[i].copy_schedule(simulators[0]);
        is_in_lockstep = false;
      }
      active_count = is_in_lockstep ? advance_in_lockstep(s, outputs.data())
                                    : advance_separately(outputs.data());
      if (s.method.kind == Method::formula) {
        const Index column = simulators[0].get_step_column() + 1 + s.covariates.cols();
        draw_lane_randoms(streams.data(), signs.data(), lanes, s.method.noises, s.method.uniforms,
                          &table(0, column), kColumnStride);
      }
    }
  }

  /// These return the number of paths that are still active.
  int advance_separately(const double* const* outputs) {
    int active_count = 0;
    for (int i = 0; i < std::ssize(simulators); ++i) {
      PathSimulator& simulator = simulators[i];
      if (simulator.finished() || simulator.waiting()) continue;
      simulator.advance(outputs, i);
      active_count += !simulator.finished() && !simulator.waiting();
    }
    return active_count;
  }

  /// The first path schedules the next step for all, which then differ only in the tape's lanes.
  int advance_in_lockstep(const Simulation& s, const double* const* outputs) {
    PathSimulator& leader = simulators[0];
    const Index count = simulators.size(), m = s.method.states, row = leader.get_recorded_count();
    leader.advance(outputs, 0);
    for (Index j = 0; j < m; ++j) std::copy_n(outputs[j], count, &table(0, j));
    if (leader.get_recorded_count() > row)
      for (Index i = 1, length = s.times.size() * m; i < count; ++i)
        for (Index j = 0; j < m; ++j) records[i * length + row * m + j] = table(i, j);
    for (const Index first : {m, leader.get_step_column()})
      for (Index j = first; j <= first + s.covariates.cols(); ++j)
        std::fill_n(&table(1, j), count - 1, table(0, j));
    return leader.finished() ? 0 : count;
  }

  /// Whether all proposals are accepted, request the same steps, and cannot jump.
  bool can_share_step(const double* const* outputs, int m) const {
    const auto get_output = [&](int j) {
      return Eigen::ArrayXd::Map(outputs[j], simulators.size());
    };
    double magnitude = get_output(m + 2).sum();
    for (int j = 0; j < m; ++j) magnitude += get_output(j).sum();
    const double difference =
        ((get_output(m) - outputs[m][0]).abs() + get_output(m + 1).abs()).sum();
    return std::isfinite(magnitude) && difference == 0;
  }

  Matrix table;
  std::vector<PathSimulator> simulators;
  double* records;  // of the first path; the others follow
  bool is_in_lockstep;
  std::array<std::uint64_t, kGroupSize> streams{};
  std::array<double, kGroupSize> signs{};
};

/// Gives sizes to the paths that wait for them, and says whether there were any.
bool supply_sizes(const Simulation& s, std::vector<PathGroup>& groups) {
  std::vector<PathSimulator*> waiting;
  for (PathGroup& group : groups)
    for (PathSimulator& simulator : group.simulators)
      if (simulator.waiting()) waiting.push_back(&simulator);
  if (waiting.empty()) return false;
  RowMatrix points(waiting.size(), s.coefficients.column_input_count);
  for (Index i = 0; i < points.rows(); ++i)
    for (Index j = 0; j < points.cols(); ++j) points(i, j) = waiting[i]->proposed(j);
  const RowMatrix sizes = s.draw_sizes(points);
  for (Index i = 0; i < points.rows(); ++i)
    waiting[i]->set_jump_sizes(sizes.row(i).data(), sizes.cols());
  return true;
}

}  // namespace

void simulate(const Simulation& s, double* paths) {
  const Index k = s.starts.rows(), length = s.times.size() * s.starts.cols();
  const Index block_size = Evaluator(s.coefficients, s.constants.data()).get_block_size();
  // Small groups leave work for several threads.
  const Index width = std::clamp<Index>(k / 64 * 8, 8, std::min<Index>(kGroupSize, block_size));
  const Index batch_size = 64 * width;
  for (Index begin = 0; begin < k; begin += batch_size) {
    const Index end = std::min(k, begin + batch_size);
    std::vector<PathGroup> groups((end - begin + width - 1) / width);
    do {
      parallel_for(groups.size(), 600.0 * (end - begin) * length, [&](Index task) {
        PathGroup& group = groups[task];
        if (group.simulators.empty()) {
          const Index first = begin + task * width;
          group.table = Matrix::Ones(kColumnStride, s.coefficients.column_input_count);
          group.simulators.reserve(width);
          group.records = paths + first * length;
          group.is_in_lockstep = s.method.kind == Method::formula;
          for (Index i = first; i < std::min(end, first + width); ++i) {
            group.simulators.emplace_back(s, i, &group.table(i - first, 0), paths + i * length);
            group.streams[i - first] = ~s.seeds[i];  // unlike that of the jumps' times
            group.signs[i - first] = s.antithetic && i % 2 ? -1 : 1;
          }
        }
        group.run_until_blocked(s);
      });
    } while (supply_sizes(s, groups));
  }
}

}  // namespace rootn::sde
