//! The lab's long runs, which `cargo xtask` starts, and its janitor.

mod bench;
mod chaos;
mod rejoin;

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use davit_lab::{harness, janitor};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Measure write gaps, DNS and creation on real servers; fails if a write is lost or a target missed
    Bench(bench::Options),
    /// Measure how soon a large primary that is killed under load is a voter again
    Rejoin(rejoin::Options),
    /// Mix faults at random; fails if a write is lost or the cluster does not recover by itself
    Chaos(chaos::Options),
    #[command(hide = true)]
    Janitor { dir: PathBuf },
}

fn main() -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    let programs = program.parent().context("the program has no folder")?;
    match Command::parse() {
        Command::Bench(options) => {
            harness::run(programs, "bench", Default::default(), None, async |lab| bench::run(lab, &options).await)
                .map(drop)
        }
        Command::Rejoin(options) => {
            harness::run(programs, "rejoin", Default::default(), None, async |lab| rejoin::run(lab, &options).await)
                .map(drop)
        }
        Command::Chaos(options) => {
            harness::run(programs, "chaos", Default::default(), None, async |lab| chaos::run(lab, &options).await)
                .map(drop)
        }
        Command::Janitor { dir } => janitor::run(&dir),
    }
}
