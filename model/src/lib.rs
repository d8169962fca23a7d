//! Ids, specs, topology and wire types. Nothing here does I/O.

pub mod agent;
pub mod api;
mod endpoints;
mod gtid;
mod ids;
mod names;
mod position;
mod report;
mod spec;
mod topology;
mod worker;

pub use endpoints::*;
pub use gtid::*;
pub use ids::*;
pub use names::*;
pub use position::*;
pub use report::*;
pub use spec::*;
pub use topology::*;
pub use worker::*;
