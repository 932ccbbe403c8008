//! Trace records and events as Arrow tables. `docs/tables.md` lists the columns.

mod background;
mod events;
#[cfg(feature = "parquet")]
mod parquet;
mod shape_table;
mod trace_batch;
mod trace_schema;
mod traces;
mod value_column;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::ArrowError;
pub use events::read_event_table;
pub use traces::{build_trace_table, read_trace_table};

#[cfg(feature = "parquet")]
pub use self::parquet::{write_event_parquet, write_trace_parquet};

/// An owned `RecordBatchReader` that is `Send`.
pub type TableReader = RecordBatchIterator<Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>>;

fn to_arrow_error(error: crate::Error) -> ArrowError {
    ArrowError::ExternalError(Box::new(error))
}
