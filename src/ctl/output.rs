//! Printing. Results go to standard output, and progress to standard error if that is a terminal.

use std::{
    io::{self, Write},
    time::Duration,
};

use bytesize::ByteSize;
use comfy_table::{Table, presets::NOTHING};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Result;
use crate::object::Name;

/// Prints a line. Unlike `println!`, it does not panic at a closed pipe.
pub fn say(line: impl AsRef<str>) -> Result {
    Ok(writeln!(io::stdout().lock(), "{}", line.as_ref())?)
}

/// Prints a value as one line of JSON.
pub fn say_json(value: &impl Serialize) -> Result {
    say(serde_json::to_string(value).map_err(io::Error::from)?)
}

/// Escapes control characters, so that a key or a peer's message cannot drive the terminal.
pub fn printable(text: &str) -> String {
    Name::from(text).to_string()
}

/// Aligned columns under a header. Cells are made [`printable`].
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A bar with a message after it, hidden unless standard error is a terminal.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {wide_msg}");
    ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// As in `1,234,567`.
pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// As in `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// A span of time, to about three figures.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..=0.0 => "0 s".into(),
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..60.0 => format!("{seconds:.1} s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}
