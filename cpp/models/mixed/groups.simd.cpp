#include "models/mixed/groups.hpp"

#include "base/parallel.hpp"
#include "formula/evaluator.hpp"
#include "simd/packet.hpp"

namespace rootn::mixed {

using simd::kLanes, simd::load, simd::Packet, simd::store;

/// A block of the tapes holds several rows, each repeated for a run of consecutive nodes.
class RowGroups::Evaluator final : public GroupEvaluator {
 public:
  Evaluator(const RowGroups& groups, const Vector& beta)
      : groups_(groups),
        program_(groups.program_),
        beta_(beta),
        term_count_(program_.term_parameters.size()),
        value_(program_.value, beta.data()),
        derivatives_(program_.derivatives, beta.data()) {
    inputs_.resize(rootn::Evaluator::kMaxBlockSize, program_.value.column_input_count);
    for (Index c = 0; c < inputs_.cols(); ++c) input_columns_.push_back(&inputs_(0, c));
    effect_terms_.resize(program_.term_offsets.size() - 1);
    for (std::size_t j = 0; j < effect_terms_.size(); ++j)
      for (Index t = program_.term_offsets[j]; t < program_.term_offsets[j + 1]; ++t)
        if (program_.term_parameters[t] >= beta.size()) effect_terms_[j].push_back(t);
    weighted_row_.resize(term_count_, 1);
    weighted_row_.set_zero();
  }

  void select_group(Index group) override {
    first_row_ = groups_.offsets_[group], row_count_ = groups_.offsets_[group + 1] - first_row_;
    const Index count = program_.column_predictor_count;
    common_parts_.assign(row_count_ * count, 0);
    for (Index r = 0; r < row_count_; ++r)
      for (Index j = 0; j < count; ++j)
        for (Index t = program_.term_offsets[j]; t < program_.term_offsets[j + 1]; ++t)
          if (const Index i = program_.term_parameters[t]; i < beta_.size())
            common_parts_[r * count + j] += beta_[i] * get_row(r)[t];
  }

  void compute_values(const NodeTable& effects, NodeTable& values) override {
    values.set_zero();
    run_rows(value_, effects, [&](Index, Index offset, Index first_node, Index node_count) {
      add_scaled(values[0] + first_node, 1, value_.get_row_output(0) + offset, node_count);
    });
  }

  void add_derivatives(const NodeTable& effects, const NodeTable& weights, NodeTable& gradients,
                       std::vector<Matrix>& hessians) override {
    const std::vector<Index>& parameters = program_.term_parameters;
    const Index moment_count = hessians.size();
    term_hessians_.resize(term_count_, moment_count * term_count_);
    term_hessians_.set_zero();
    run_rows(derivatives_, effects, [&](Index r, Index offset, Index first_node, Index node_count) {
      const double* const row = get_row(r);
      for (Index j = 0; j < std::ssize(effect_terms_); ++j) {
        const double* const slopes = derivatives_.get_row_output(j) + offset;
        for (Index t = program_.term_offsets[j]; t < program_.term_offsets[j + 1]; ++t)
          if (row[t]) add_scaled(gradients[parameters[t]] + first_node, row[t], slopes, node_count);
        for (Index m = 0; m < moment_count && !(m && effect_terms_[j].empty()); ++m)
          add_row_hessian(row, j, m, weights[m] + first_node, offset, node_count);
      }
    });
    for (Index m = 0; m < moment_count; ++m)
      for (Index t = 0; t < term_count_; ++t)
        if (!m || parameters[t] >= beta_.size())
          for (Index s = 0; s < term_count_; ++s)
            hessians[m](parameters[s], parameters[t]) += term_hessians_[m * term_count_ + t][s];
  }

 private:
  /// The nodes of one run. The smallest block of a tape holds one.
  static constexpr Index kMaxRunLength = 64;

  static void add_scaled(double* sums, double factor, const double* x, Index count) {
    for (Index k = 0; k < count; k += kLanes)
      store(sums + k, load(sums + k) + factor * load(x + k));
  }

  const double* get_row(Index r) const { return &groups_.rows_(first_row_ + r, 0); }

  /// Adds one row's part of the columns of predictor j to the Hessian of moment m.
  void add_row_hessian(const double* row, Index j, Index m, const double* weights, Index offset,
                       Index node_count) {
    const std::vector<Index>& offsets = program_.term_offsets;
    const Index predictor_count = effect_terms_.size();
    double* const weighted_row = weighted_row_[0];
    for (Index l = 0; l < predictor_count; ++l) {
      const Index high = std::max(j, l), entry = high * (high + 1) / 2 + std::min(j, l);
      const double* const curvatures = derivatives_.get_row_output(predictor_count + entry);
      Packet sums = simd::broadcast(0);
      for (Index k = 0; k < node_count; k += kLanes)
        sums += load(weights + k) * load(curvatures + offset + k);
      const double curvature = simd::reduce_sum(sums);
      for (Index t = offsets[l]; t < offsets[l + 1]; ++t) weighted_row[t] = curvature * row[t];
    }
    for (Index t = offsets[j]; t < offsets[j + 1]; ++t)
      if (row[t] && (!m || program_.term_parameters[t] >= beta_.size()))
        add_scaled(term_hessians_[m * term_count_ + t], row[t], weighted_row, term_count_);
  }

  /// Writes the tape's inputs for row r at `offset` of the block.
  void fill_inputs(Index r, Index offset, const NodeTable& effects, Index first_node,
                   Index node_count) {
    const double* const row = get_row(r);
    const Index count = program_.column_predictor_count;
    for (Index c = 0; c < inputs_.cols(); ++c) {
      double* const column = &inputs_(offset, c);
      const Packet x =
          simd::broadcast(c < count ? common_parts_[r * count + c] : row[term_count_ + c - count]);
      for (Index k = 0; k < node_count; k += kLanes) store(column + k, x);
      if (c >= count) continue;
      for (const Index t : effect_terms_[c]) {
        const Index effect = program_.term_parameters[t] - beta_.size();
        add_scaled(column, row[t], effects[effect] + first_node, node_count);
      }
    }
  }

  /// Calls visit(row, its offset in the block, first node, node count) after each block has run.
  template <class Visit>
  void run_rows(rootn::Evaluator& tape, const NodeTable& effects, Visit visit) {
    const Index padded_size = (effects.size() + kLanes - 1) / kLanes * kLanes;
    for (Index first_node = 0; first_node < padded_size; first_node += kMaxRunLength) {
      if (first_node) check_interrupt();
      const Index node_count = std::min(kMaxRunLength, padded_size - first_node);
      const Index block_rows = tape.get_block_size() / node_count;
      for (Index begin = 0; begin < row_count_; begin += block_rows) {
        const Index count = std::min(block_rows, row_count_ - begin);
        for (Index r = 0; r < count; ++r)
          fill_inputs(begin + r, r * node_count, effects, first_node, node_count);
        tape.run_block(input_columns_.data(), 0, count * node_count);
        for (Index r = 0; r < count; ++r) visit(begin + r, r * node_count, first_node, node_count);
      }
    }
  }

  const RowGroups& groups_;
  const PredictorProgram& program_;
  const Vector beta_;
  const Index term_count_;
  rootn::Evaluator value_, derivatives_;
  Matrix inputs_;
  std::vector<const double*> input_columns_;
  std::vector<std::vector<Index>> effect_terms_;  // by predictor
  Index first_row_ = 0, row_count_ = 0;
  std::vector<double> common_parts_;  // (rows, column predictors): the terms of beta
  NodeTable weighted_row_, term_hessians_;
};

std::unique_ptr<GroupEvaluator> RowGroups::create_evaluator(const Vector& beta) const {
  return std::make_unique<Evaluator>(*this, beta);
}

}  // namespace rootn::mixed
