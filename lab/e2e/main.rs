//! Every test on real servers, in one binary so that they share fleets.

#![allow(clippy::unwrap_used)]

mod access;
mod api;
mod dns;
mod failover;
mod first_run;
mod lifecycle;
mod no_failover;
mod repair;
mod switchover;
mod workers;

use std::path::Path;

/// The folder that cargo builds `davit` into.
fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_davit-lab")).parent().expect("a program is in a folder")
}

fn in_lab(story: impl AsyncFnOnce(&davit_lab::Lab) -> anyhow::Result<()> + Send) {
    davit_lab::harness::test(programs(), story);
}
