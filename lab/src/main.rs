//! The lab's long runs, which `cargo xtask` starts, and its janitor.

mod bench;

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use davit_lab::{harness, janitor};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Measure write gaps, DNS and creation on real servers; fails if a write is lost or a target missed
    Bench(bench::Options),
    #[command(hide = true)]
    Janitor { dir: PathBuf },
}

fn main() -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    let programs = program.parent().context("the program has no folder")?;
    match Command::parse() {
        Command::Bench(options) => {
            harness::run(programs, "bench", None, async |lab| bench::run(lab, &options).await).map(drop)
        }
        Command::Janitor { dir } => janitor::run(&dir),
    }
}
