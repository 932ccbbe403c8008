//! The commands that read a capture, on real runs and on generated captures.

#[path = "../support/mod.rs"]
mod support;

mod ci;
mod clean;
mod diagnostics;
mod diff;
mod generated;
mod jobs;
mod manual;
mod page;
mod perfetto;
mod printf;
mod readers;
mod released;
mod tables;
mod viewers;
