//! Trace records and events, through Arrow's C stream interface.

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use kernscope_analysis::TraceFilter;
use kernscope_analysis::render::table::{read_event_table, read_trace_table};
use kernscope_capture::Capture;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub fn to_python_error(error: kernscope_analysis::Error) -> PyErr {
    PyOSError::new_err(error.to_string())
}

/// Parses the value of the keyword argument `name`.
pub fn parse_argument<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| PyValueError::new_err(format!("{name}: {error}")))
}

pub enum Rows {
    Traces(TraceFilter),
    Events,
}

/// Each export reads the capture again, so a table holds no rows.
#[pyclass(frozen, module = "kernscope")]
pub struct Table {
    pub capture: Capture,
    pub rows: Rows,
}

impl Table {
    fn open_reader(&self) -> PyResult<Box<dyn RecordBatchReader + Send>> {
        let reader = match &self.rows {
            Rows::Traces(filter) => {
                read_trace_table(self.capture.clone(), filter.clone()).map(|(reader, _)| reader)
            }
            Rows::Events => read_event_table(self.capture.clone(), |_| true),
        };
        Ok(Box::new(reader.map_err(to_python_error)?))
    }
}

#[pymethods]
impl Table {
    /// The protocol allows `requested_schema` to be ignored.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let stream = FFI_ArrowArrayStream::new(py.detach(|| self.open_reader())?);
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let schema = py.detach(|| self.open_reader())?.schema();
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        Ok(format!("<kernscope.Table with the columns {}>", names.join(", ")))
    }
}
