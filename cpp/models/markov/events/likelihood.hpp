// The likelihood of event times.
#pragma once

#include "models/markov/events/event_chain.hpp"
#include "models/markov/hmm/likelihood.hpp"

namespace rootn::hmm {

class EventLikelihood final : public ChainContrast {
 public:
  /// If `conditional`, the first gap has length 0, and H is given the event that ends it.
  /// `swaps` are between neighbours among exchangeable states.
  EventLikelihood(const Process& process, const Gaps& gaps, bool conditional,
                  std::vector<Swap> swaps);

  double compute_value(const Vector& theta) const override;
  double compute_gradient(const Vector& theta, Vector& gradient) const override;
  double compute_hessian(const Vector& theta, Vector& gradient, Matrix& hessian) const override;
  Matrix compute_scores(const Vector& theta) const override;

  std::optional<Optimum> search_optimum(const FeasibleSet& feasible_set) const override;
  bool is_degenerate(const Vector& theta) const override;
  Vector canonicalize(const Vector& theta, const FeasibleSet& feasible_set) const override;

 private:
  EventLikelihood(std::shared_ptr<const Chain> chain, const Process& process, const Gaps& gaps,
                  bool conditional, std::vector<Swap> swaps);

  /// H, from the value that the recursions computed.
  double correct_underflow(const Vector& theta, double value) const;
  Vector start(const FeasibleSet& feasible_set, int k) const;

  std::shared_ptr<const Chain> all_;
  Process process_;
  Gaps gaps_;
  double longest_, shortest_;  // of the gaps that are not ties
  std::vector<Swap> swaps_;
  std::shared_ptr<const Chain> first_;  // an event at the start of the window
  bool conditional_;
};

}  // namespace rootn::hmm
