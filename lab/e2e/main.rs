//! Every test on real servers, in one binary so that they share fleets.

#![allow(clippy::unwrap_used)]

mod access;
mod api;
mod dns;
mod failover;
mod first_run;
mod lifecycle;
mod members;
mod no_failover;
mod operator;
mod quorum;
mod repair;
mod rewind;
mod stalls;
mod switchover;
mod workers;
mod zones;

use std::path::Path;

use davit_lab::Layout;

/// The folder that cargo builds `davit` into.
fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_davit-lab")).parent().expect("a program is in a folder")
}

fn in_lab(story: impl AsyncFnOnce(&davit_lab::Lab) -> anyhow::Result<()> + Send) {
    in_lab_with(Layout::default(), story);
}

fn in_lab_with(layout: Layout, story: impl AsyncFnOnce(&davit_lab::Lab) -> anyhow::Result<()> + Send) {
    davit_lab::harness::test(programs(), layout, story);
}
