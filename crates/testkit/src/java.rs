//! Runs the Java programs whose class paths `scripts/java-classpath` makes.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Scratch, find_program};

/// Short runs gain nothing from the optimising compiler or a parallel collector.
const QUICK_START: [&str; 4] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx768m"];

/// A command that runs `class` of the harness `name`, with its files in `scratch`.
pub(crate) fn java(scratch: &Scratch, name: &str, class: &str) -> Result<Command> {
    let variable = format!("COUNTERFOIL_{}_CLASSPATH", name.to_uppercase());
    let class_path = env::var_os(&variable).with_context(|| {
        format!("set {variable} to what `scripts/java-classpath {name}` prints")
    })?;
    let mut command = scratch.command(find_program("java", "default-jdk-headless")?);
    command.args(QUICK_START).arg(format!("-Djava.io.tmpdir={}", scratch.path().display()));
    command.arg("-cp").arg(class_path).arg(class);
    Ok(command)
}
