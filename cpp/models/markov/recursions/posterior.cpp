#include "models/markov/recursions/posterior.hpp"

#include "models/markov/recursions/segment_boundaries.hpp"

namespace rootn::hmm {
namespace {

SegmentBoundarySolver make_boundary_solver(const EvaluatedChain& at,
                                           const SegmentPartition& partition, bool with_backward) {
  BoundaryPasses passes{[&at](Runs runs) { filter(at, runs); }, nullptr,
                        [&at](Runs runs) { transfer(at, runs); }, 1e-13,
                        at.chain.estimate_row_cost()};
  if (with_backward) passes.backward = [&at](Runs runs) { smooth(at, runs); };
  return SegmentBoundarySolver(at, partition, std::move(passes));
}

Vector by_sequence(const Chain& chain, const SegmentPartition& partition,
                   const SegmentBoundarySolver& solver) {
  Vector sums = Vector::Zero(chain.sequences());
  for (Index k = 0; k < std::ssize(partition.segments); ++k)
    sums[partition.segments[k].sequence] += solver.log_density(k);
  return sums;
}

/// Adds the part of `cross` that spans boundaries.
void join(const Chain& chain, Matrix& links, Matrix& cross) {
  Matrix W, next;
  for (Index used = 0; const Segment& segment : chain.stored.segments) {
    if (segment.first && segment.last) continue;
    const Link link(links.col(used++).data(), chain.states, chain.parameters);
    next = link.own;
    if (!segment.first) {
      cross += link.back.transpose().lazyProduct(W);
      next += link.carry.lazyProduct(W);
    }
    std::swap(W, next);
  }
}

Weights expect(const EvaluatedChain& at, Matrix* cross) {
  const Chain& chain = at.chain;
  const SegmentPartition& partition = chain.stored;
  const Index n = chain.states, p = chain.parameters, entries = chain.entries.size();
  const bool constant = chain.transition->is_constant();
  Matrix occupancy(chain.rows(), n), links;
  Matrix transitions =
      constant ? Matrix(entries, partition.count_tasks()) : Matrix(chain.rows(), entries);
  std::vector<Matrix> crosses(cross ? partition.count_tasks() : 0);
  SegmentBoundarySolver solver = make_boundary_solver(at, partition, true);
  if (cross) solver.attach(links, Link::size(n, p));
  const double pass_count = 3 + (cross ? p + n : 0);
  solver.solve(
      [&](Index task, Runs runs) {
        Outputs outputs{.distributions = occupancy.data(), .transitions = transitions.data()};
        if (constant) outputs.transitions = transitions.col(task).setZero().data();
        if (cross) outputs.cross = &crosses[task].setZero(p, p);
        smooth(at, runs, outputs);
      },
      pass_count * chain.estimate_row_cost());

  Weights weights{by_sequence(chain, partition, solver).sum(),
                  chain.emission->condense(std::move(occupancy)),
                  constant ? Matrix(transitions.rowwise().sum().transpose())
                           : chain.transition->condense(std::move(transitions)),
                  Matrix::Zero(n, chain.start->rows)};
  for (Index k = 0; k < std::ssize(partition.segments); ++k)
    for (Index j = 0; partition.segments[k].first && j < n; ++j)
      weights.initial(j, at.initial.row(partition.segments[k].sequence)) +=
          std::exp(std::min(solver.log_beta_out(k)[j], 345.0));
  for (const Matrix& part : crosses) *cross += part;
  if (cross) join(chain, links, *cross);
  return weights;
}

}  // namespace

Vector log_likelihoods(const EvaluatedChain& at) {
  SegmentBoundarySolver solver = make_boundary_solver(at, at.chain.streamed, false);
  solver.solve(nullptr, at.chain.estimate_row_cost());
  return by_sequence(at.chain, at.chain.streamed, solver);
}

Vector compute_state_probabilities(const EvaluatedChain& at, StateProbabilityKind kind,
                                   double* out) {
  const bool with_backward = kind == StateProbabilityKind::smoothed;
  const SegmentPartition& partition = with_backward ? at.chain.stored : at.chain.streamed;
  SegmentBoundarySolver solver = make_boundary_solver(at, partition, with_backward);
  solver.solve([&](Index, Runs runs) { (with_backward ? smooth : filter)(at, runs, {kind, out}); },
               2 * at.chain.estimate_row_cost());
  return by_sequence(at.chain, partition, solver);
}

Weights expect(const EvaluatedChain& at) { return expect(at, nullptr); }

double differentiate(const Chain& chain, const Vector& theta, Vector& gradient, Matrix* hessian) {
  const Index p = chain.parameters;
  const EvaluatedChain at(chain, theta, hessian ? 2 : 1);
  gradient.setZero(p);
  if (hessian) hessian->setZero(p, p);
  const Weights weights = expect(at, hessian);
  if (!std::isfinite(weights.value)) {
    gradient.setConstant(kNaN);
    if (hessian) hessian->setConstant(kNaN);
    return weights.value;
  }
  if (hessian) *hessian += hessian->transpose().eval();
  chain.emission->add_derivatives(theta, weights.emission, gradient, hessian);
  chain.transition->add_derivatives(theta, weights.transition, gradient, hessian);
  at.initial.add_derivatives(weights.initial, gradient, hessian);
  return weights.value;
}

Matrix row_scores(const Chain& chain, const Vector& theta) {
  const EvaluatedChain at(chain, theta, 2);
  const SegmentPartition unsplit(chain.offsets, 0);
  Matrix scores(chain.rows(), chain.parameters);
  make_boundary_solver(at, unsplit, false)
      .solve([&](Index, Runs runs) { score(at, runs, scores.data()); },
             chain.parameters * chain.estimate_row_cost());
  return scores;
}

}  // namespace rootn::hmm
