#include "models/diffusion/innovations.hpp"
#include "models/diffusion/linear_transition.hpp"
#include "models/diffusion/prediction_error.hpp"

namespace rootn::sde {
namespace {

/// A transition with what each row needs of its variances.
template <class T>
struct Step {
  explicit Step(int m) : transition(m), precisions(m), logs(m) {}

  void compute(const T* system, double step, bool expanded) {
    const int m = logs.size();
    h = step;
    expanded ? transition.expand(system, system + m * m, h)
             : transition.compute(system, system + m * m, h);
    for (int i = 0; i < m; ++i)
      precisions[i] = 1.0 / transition.D[i], logs[i] = simd::log(transition.D[i]);
  }

  double h = 0;
  Transition<T> transition;
  std::vector<T> precisions, logs;
};

class LinearizedContrast final : public PredictionErrorContrast {
 public:
  LinearizedContrast(const Contrast& delegate, Formulas system, Formulas forcing,
                     RowMatrix increments, Vector steps, bool expanded)
      : PredictionErrorContrast(
            delegate, steps.size(), increments.size(),
            2e4 + increments.size() * increments.cols() * (system.constant() ? 60.0 : 1600.0)),
        system_(std::move(system)),
        forcing_(std::move(forcing)),
        increments_(std::move(increments)),
        steps_(std::move(steps)),
        expanded_(expanded) {}

 private:
  void run(const DerivativeDirections& directions,
           InnovationLogLikelihood<double>& likelihood) const override {
    add_terms(directions, likelihood);
  }
  void run(const DerivativeDirections& directions,
           InnovationLogLikelihood<Jet>& likelihood) const override {
    add_terms(directions, likelihood);
  }

  template <class T>
  void add_terms(const DerivativeDirections& directions,
                 InnovationLogLikelihood<T>& likelihood) const {
    const int m = increments_.cols();
    const bool has_time_derivative = std::ssize(forcing_.values.row_outputs) > m;
    FormulaReader<T> system(system_, directions), forcing(forcing_, directions);
    // Calendars and gaps make few different steps, so the latest are kept.
    std::vector<Step<T>> known(system_.constant() ? 8 : 1, Step<T>(m));
    std::vector<T> errors(m);
    for (Index row = 0, computed = 0; row < steps_.size(); ++row) {
      auto step = std::ranges::find(known, steps_[row], &Step<T>::h);
      if (step == known.end() || !system_.constant()) {
        step = known.begin() + computed++ % known.size();
        step->compute(system.at(row), steps_[row], expanded_);
      }
      const Transition<T>& transition = step->transition;
      const T* a = forcing.at(row);
      for (int i = 0; i < m; ++i) {
        T error = increments_(row, i);
        for (int j = 0; j < m; ++j) error -= transition.F[i * m + j] * a[j];
        for (int j = 0; has_time_derivative && j < m; ++j)
          error -= transition.G[i * m + j] * a[m + j];
        for (int j = 0; j < i; ++j) error -= transition.L[i * m + j] * errors[j];
        likelihood.add(row, errors[i] = error, step->precisions[i], step->logs[i]);
      }
    }
  }

  Formulas system_, forcing_;
  RowMatrix increments_;
  Vector steps_;
  bool expanded_;
};

}  // namespace

std::unique_ptr<PredictionErrorContrast> make_linearized_contrast(const Contrast& delegate,
                                                                  Formulas system, Formulas forcing,
                                                                  RowMatrix increments,
                                                                  Vector steps, bool expanded) {
  return std::make_unique<LinearizedContrast>(delegate, std::move(system), std::move(forcing),
                                              std::move(increments), std::move(steps), expanded);
}

}  // namespace rootn::sde
