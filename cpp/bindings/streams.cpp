#include "bindings/common.hpp"
#include "models/markov/autoregression/likelihood.hpp"
#include "models/markov/events/likelihood.hpp"
#include "models/markov/online/least_squares.hpp"
#include "models/markov/online/recursive_mle.hpp"

namespace rootn {
namespace {

using namespace hmm;
using Integers = py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>;
using Marks = py::array_t<bool, py::array::c_style | py::array::forcecast>;
using SharedTerm = std::shared_ptr<const Term>;

void bind_regimes(py::module_ m) {
  py::class_<ParameterIndexMatrix>(m, "ParameterIndexMatrix")
      .def(py::init([](const Matrix& indices, const Matrix& known) {
        require(indices.rows() == known.rows() && indices.cols() == known.cols(), "shapes differ");
        return ParameterIndexMatrix{indices.cast<int>(), known};
      }))
      .def("at", [](const ParameterIndexMatrix& cells, const Vector& theta) {
        require(cells.indices.maxCoeff() < theta.size(), "too few parameters");
        return cells.at(theta);
      });
  m.def(
      "expand",
      [](std::shared_ptr<const Chain> regimes, const ParameterIndexMatrix& cells) {
        return std::const_pointer_cast<Chain>(expand({regimes, nullptr}, cells));
      },
      py::keep_alive<0, 1>());
  py::classh<Autoregression, ChainContrast>(m, "Autoregression")
      .def(py::init([](const Likelihood& regimes, const ParameterIndexMatrix& cells) {
             return std::make_unique<Autoregression>(regimes.model(), cells);
           }),
           py::keep_alive<1, 2>());
  m.def("autoregress",
        [](const Matrix& c, const Integers& regimes, const Marks& given, RowMatrix y) {
          require(regimes.size() == y.size() && given.size() == y.cols(), "shapes differ");
          for (Index t = 0; t < std::min(c.cols() - 2, y.cols()); ++t)
            require(given.data()[t], "the first rows must be given");
          const ScopedGilRelease released;
          for (Index k = 0; k < y.rows(); ++k)
            autoregress(c, regimes.data() + k * y.cols(), given.data(), y.cols(), y.row(k).data());
          return y;
        });
}

Gaps as_gaps(const Vector& lengths, const Vector& events) {
  require(lengths.size() > 1 && lengths.size() == events.size(), "two gaps or more are needed");
  return {lengths, events};
}

void bind_events(py::module_ m) {
  py::class_<Process>(m, "Process")
      .def(py::init<ParameterIndexMatrix, Matrix, Index>())
      .def("chain",
           [](const Process& process, const Vector& lengths, const Vector& events) {
             return std::const_pointer_cast<Chain>(event_chain(process, as_gaps(lengths, events)));
           })
      .def("survival", [](const Process& process, const Vector& lengths, const Vector& theta) {
        const ScopedGilRelease released;
        const auto chain = event_chain(process, as_gaps(lengths, Vector::Zero(lengths.size())));
        return std::pair(tabulate(*chain->transition, theta, Quantity::values),
                         tabulate(*chain->emission, theta, Quantity::values));
      });
  py::classh<EventLikelihood, ChainContrast>(m, "EventLikelihood")
      .def(py::init([](const Process& process, const Vector& lengths, const Vector& events,
                       bool conditional, const SearchHints& hints) {
        return std::make_unique<EventLikelihood>(process, as_gaps(lengths, events), conditional,
                                                 hints.swaps);
      }));
  m.def("simulate_events", [](const Matrix& intensities, int state, Index count, double end,
                              std::uint64_t seed) {
    require(0 <= state && state < intensities.rows(), "no such state");
    std::vector<std::int64_t> states;
    std::vector<double> times;
    {
      const ScopedGilRelease released;
      times = simulate_events(intensities, state, count, end, seed, states);
    }
    return std::pair(Array(times.size(), times.data()), Integers(states.size(), states.data()));
  });
}

/// Calls visit(name, field) for each field. In Python a memory is a plain dictionary.
template <class Visit>
void each_field(RecursiveState& m, Visit visit) {
  visit("closed", m.closed), visit("open", m.open), visit("first", m.first);
  visit("weight", m.weight), visit("theta", m.theta), visit("pending_rows", m.pending_rows);
  visit("average", m.outer_average.value), visit("information", m.outer_average.information);
  visit("observed_average", m.observed_average.value);
  visit("observed_information", m.observed_average.information);
  visit("emission_curvature", m.emission_curvature), visit("variance", m.variance),
      visit("drift", m.drift);
  visit("visits", m.visits), visit("score", m.score), visit("block_visits", m.block_visits);
  visit("outer", m.outer), visit("distribution", m.distribution), visit("tangents", m.tangents);
}

py::dict pack(RecursiveState recursive_state) {
  py::dict fields;
  each_field(recursive_state,
             [&](const char* name, auto& field) { fields[name] = std::move(field); });
  return fields;
}

RecursiveState unpack(const py::dict& fields) {
  RecursiveState recursive_state;
  each_field(recursive_state,
             [&]<class T>(const char* name, T& field) { field = fields[name].cast<T>(); });
  return recursive_state;
}

void bind_online(py::module_ m) {
  py::classh<LeastSquaresContrast, Contrast>(m, "LeastSquaresContrast")
      .def(py::init<std::shared_ptr<const Chain>, SharedTerm, SharedTerm, Matrix, Vector,
                    FeasibleSet>(),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("gram", &LeastSquaresContrast::gram, py::call_guard<ScopedGilRelease>());

  m.def("create_initial_state", [](const Vector& theta, int states) {
    return pack(RecursiveState::create_initial(theta, states));
  });
  py::class_<hmm::RecursiveEstimator>(m, "RecursiveEstimator")
      .def(py::init<const Chain&, const Term&, const FeasibleSet&, double>(),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("run",
           [](const hmm::RecursiveEstimator& estimator, const py::dict& fields) {
             RecursiveState recursive_state = unpack(fields);
             Index row = 0;
             const auto stop = [&] {
               const ScopedGilRelease released;
               return estimator.run(recursive_state, row);
             }();
             const char* names[] = {"done", "impossible", "change_detected"};
             return py::make_tuple(pack(std::move(recursive_state)), row, names[int(stop)]);
           })
      .def("release",
           [](const hmm::RecursiveEstimator& estimator, const py::dict& fields) {
             RecursiveState recursive_state = unpack(fields);
             estimator.release(recursive_state);
             return pack(std::move(recursive_state));
           })
      .def("estimate", [](const hmm::RecursiveEstimator& estimator, const py::dict& fields) {
        Matrix cov;
        Flags at_bound;
        bool is_sandwich;
        const Vector theta = estimator.estimate(unpack(fields), cov, at_bound, is_sandwich);
        return py::make_tuple(theta, cov, at_bound, is_sandwich);
      });
}

}  // namespace

void bind_streams(py::module_ m) {
  bind_regimes(m);
  bind_events(m);
  bind_online(m);
}

}  // namespace rootn
