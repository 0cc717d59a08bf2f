#include "bindings/common.hpp"

namespace rootn {

void bind_formula(py::module_ m) {
  using Lines = const std::vector<Tape::Line>&;
  using Slots = const std::vector<int>&;

  m.def("copy_column", [](const Array& from, Eigen::Ref<Vector> to) {
    require(from.size() == to.size(), "the columns differ in length");
    const ScopedGilRelease released;
    return copy_column(from.data(), to.data(), to.size());
  });

  py::class_<Tape>(m, "Tape")
      .def(py::init([](int scalar_input_count, int column_input_count, int column_slot_count,
                       const std::vector<double>& scalars, Lines prologue, Lines row_code,
                       Lines epilogue, Slots sums, Slots scalar_outputs, Slots row_outputs) {
        return Tape{scalar_input_count,
                    column_input_count,
                    column_slot_count,
                    scalars,
                    Tape::assemble_code(prologue),
                    Tape::assemble_code(row_code),
                    Tape::assemble_code(epilogue),
                    sums,
                    scalar_outputs,
                    row_outputs};
      }))
      .def("evaluate", [](const Tape& tape, const Array& scalars, const std::vector<Array>& columns,
                          Index rows) {
        require(scalars.size() == tape.scalar_input_count, "wrong number of scalars");
        require(std::ssize(columns) == tape.column_input_count, "wrong number of columns");
        const Table table = as_table(columns, rows);
        Array scalar_outputs(std::ssize(tape.scalar_outputs));
        Array row_outputs({Index(tape.row_outputs.size()), rows});
        {
          const ScopedGilRelease released;
          evaluate_tape(tape, scalars.data(), table, scalar_outputs.mutable_data(),
                        row_outputs.mutable_data(), rows);
        }
        return py::make_tuple(scalar_outputs, row_outputs);
      });
}

}  // namespace rootn
