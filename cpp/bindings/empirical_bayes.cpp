#include <optional>

#include "bindings/common.hpp"
#include "models/empirical_bayes/binning.hpp"
#include "models/empirical_bayes/compression.hpp"
#include "models/empirical_bayes/npmle.hpp"
#include "models/empirical_bayes/posterior.hpp"
#include "numerics/legendre.hpp"
#include "numerics/unique_row_index.hpp"

namespace rootn::eb {
namespace {

using Columns = std::vector<Array>;
using OutputArrays = std::map<std::string, py::array_t<double, py::array::c_style>>;

template <class T>
py::array_t<T> as_array(const std::vector<T>& values) {
  return py::array_t<T>(values.size(), values.data());
}

RowModes as_modes(const Columns& modes, Index rows) {
  require(modes.size() == 3 && rows > 0, "a centre, a width and a side for each row");
  const Table table = as_table(modes, rows);
  return {table.columns[0], table.columns[1], table.columns[2]};
}

void require_shape(const Tape& tape, Index scalars, Index columns, Index outputs) {
  require(tape.scalar_input_count == scalars && tape.column_input_count == columns &&
              std::ssize(tape.row_outputs) == outputs,
          "the tape does not match");
}

Summaries as_summaries(OutputArrays& out, Index rows, double threshold, double tail) {
  const auto column = [&](const char* name) -> double* {
    if (!out.contains(name)) return nullptr;
    require(out[name].size() == rows, "an output has the wrong length");
    return out[name].mutable_data();
  };
  return {threshold,
          tail,
          column("log_marginal"),
          column("mean"),
          column("sd"),
          column("above"),
          column("below"),
          column("excess"),
          column("shortfall"),
          column("lower"),
          column("upper")};
}

/// Each distinct row's first position, and each row's number; None if few rows repeat.
py::object distinct_rows(const Columns& columns, Index rows) {
  const Table table = as_table(columns, rows);
  std::vector<Index> first_rows;
  py::array_t<Index> row_indices(rows);
  Index* row_index = row_indices.mutable_data();
  Index i = 0;
  {
    const ScopedGilRelease released;
    UniqueRowIndex distinct(columns.size());
    std::vector<double> key(columns.size());
    for (; i < rows && (distinct.size() < 30'000 || distinct.size() < 0.7 * i); ++i) {
      for (std::size_t j = 0; j < key.size(); ++j) key[j] = table.columns[j][i];
      row_index[i] = distinct.find_or_insert(key.data());
      if (row_index[i] == std::ssize(first_rows)) first_rows.push_back(i);
    }
  }
  if (i < rows || std::ssize(first_rows) == rows) return py::none();
  return py::make_tuple(as_array(first_rows), row_indices);
}

void bind_solver(py::module_ m) {
  m.def("distinct_rows", distinct_rows);
  m.def("find_modes", [](const Tape& value, const Tape& slope, const Columns& columns, Index rows,
                         double lower, double upper) {
    for (const Tape* tape : {&value, &slope}) require_shape(*tape, 0, columns.size() + 1, 1);
    const Table table = as_table(columns, rows);
    Array out({Index(5), rows});
    double* data = out.mutable_data();
    {
      const ScopedGilRelease released;
      find_modes(value, slope, table, lower, upper, data);
    }
    return out;
  });
  m.def("compress", [](const Columns& columns, const Array& weights) {
    const RowModes modes = as_modes(columns, weights.size());
    const Subset subset = [&] {
      const ScopedGilRelease released;
      return compress(modes, weights.data(), weights.size());
    }();
    return py::make_tuple(as_array(subset.rows), as_array(subset.weights));
  });

  py::class_<Likelihood>(m, "Likelihood")
      .def(py::init([](const Tape& value, const Tape& derivatives, const Columns& columns,
                       const Array& weights, const Columns& mode_columns, double lower,
                       double upper, double noise) -> std::unique_ptr<Likelihood> {
        require_shape(value, 1, columns.size(), 1);
        require_shape(derivatives, 1, columns.size(), 3);
        require(lower < upper, "the range is empty");
        const Table table = as_table(columns, weights.size());
        const RowModes modes = as_modes(mode_columns, table.rows);
        const ScopedGilRelease released;
        return std::make_unique<FormulaLikelihood>(value, derivatives, table, weights.data(), modes,
                                                   lower, upper, noise);
      }))
      .def(
          "convolve_gaussian",
          [](const Likelihood& base, double tau) -> std::unique_ptr<Likelihood> {
            return std::make_unique<GaussianConvolvedLikelihood>(base, tau);
          },
          py::keep_alive<0, 1>())
      .def(
          "add_point_mass",
          [](const Likelihood& base, double theta,
             const Vector& values) -> std::unique_ptr<Likelihood> {
            require(values.size() == base.centres.size(), "one value for each row");
            return std::make_unique<PointMassLikelihood>(base, theta, values);
          },
          py::keep_alive<0, 1>())
      .def("maximize", [](const Likelihood& likelihood, const Vector& theta, const Vector& w,
                          double tolerance, double target_loglik, bool polished) {
        require(theta.size() == w.size(), "one weight for each atom");
        const ScopedGilRelease released;
        Solution solution = maximize_likelihood(likelihood, {theta, w}, tolerance, target_loglik);
        if (polished && solution.gap < 1) solution = polish(likelihood, solution, tolerance);
        return std::tuple(solution.prior.theta, solution.prior.w, solution.loglik, solution.gap,
                          solution.clusters);
      });
}

void bind_posteriors(py::module_ m) {
  m.def("normal_posterior",
        [](const Array& x, const Array& s, const Vector& means, const Vector& sds,
           const Vector& weights, double threshold, double tail, OutputArrays out) {
          require(x.size() == s.size(), "one error for each value");
          require(means.size() && means.size() == sds.size() && sds.size() == weights.size(),
                  "means, sds and weights differ in length");
          const Summaries summaries = as_summaries(out, x.size(), threshold, tail);
          const ScopedGilRelease released;
          normal_posterior(x.data(), s.data(), x.size(), means, sds, weights, summaries);
        });
  m.def("atom_posterior",
        [](const Tape& tape, const Columns& columns, Index rows, const Vector& atoms,
           const Vector& weights, double threshold, double tail, OutputArrays out) {
          require_shape(tape, 1, columns.size(), 1);
          require(atoms.size() && atoms.size() == weights.size(), "one weight for each atom");
          const Table table = as_table(columns, rows);
          const Summaries summaries = as_summaries(out, rows, threshold, tail);
          const ScopedGilRelease released;
          atom_posterior(tape, table, atoms, weights, summaries);
        });
  m.def("density_posterior", [](const Tape& tape, const Columns& columns, const Array& centres,
                                const Array& widths, const Vector& edges, const RowMatrix& values,
                                double cut, double threshold, double tail, OutputArrays out) {
    require_shape(tape, columns.size(), 1, 2);
    require(values.rows() && values.rows() + 1 == edges.size() &&
                values.cols() == legendre::kNodeCount && centres.size() == widths.size(),
            "edges, values, centres and widths have inconsistent shapes");
    const Table table = as_table(columns, centres.size());
    const Summaries summaries = as_summaries(out, table.rows, threshold, tail);
    const ScopedGilRelease released;
    density_posterior(tape, table, centres.data(), widths.data(), {edges, values}, cut, summaries);
  });
}

void bind_kernels(py::module_ m) {
  m.def("bin_linearly", [](const Array& x, double origin, double step,
                           const std::optional<Array>& weights) {
    require(!weights || weights->size() == x.size(), "one weight for each value");
    const Bins bins = [&] {
      const ScopedGilRelease released;
      return bin_linearly({x.data(), x.size(), origin, step}, weights ? weights->data() : nullptr);
    }();
    return py::make_tuple(as_array(bins.nodes), as_array(bins.masses));
  });
  m.def("gaussian_moments", [](const Array& nodes, const Array& masses, const Vector& points,
                               const Vector& bandwidths, int terms) {
    require(nodes.size() == masses.size() && points.size() == bandwidths.size() && terms > 0,
            "the lengths differ");
    const Bins bins{{nodes.data(), nodes.data() + nodes.size()},
                    {masses.data(), masses.data() + masses.size()}};
    const ScopedGilRelease released;
    return gaussian_moments(bins, points, bandwidths, terms);
  });
  m.def("interpolate_ratio", [](const Array& x, double origin, double step, const Array& nodes,
                                const RowMatrix& table, double min_denominator) {
    require(nodes.size() && nodes.size() == table.rows() && table.cols() == 3,
            "three values for each node");
    Array out(x.size());
    double* data = out.mutable_data();
    {
      const ScopedGilRelease released;
      interpolate_ratio({x.data(), x.size(), origin, step},
                        {nodes.data(), nodes.data() + nodes.size()}, table, min_denominator, data);
    }
    return out;
  });
}

}  // namespace
}  // namespace rootn::eb

namespace rootn {

void bind_empirical_bayes(py::module_ m) {
  eb::bind_solver(m);
  eb::bind_posteriors(m);
  eb::bind_kernels(m);
}

}  // namespace rootn
