//! Printing. Results go to standard output, and progress to standard error if that is a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use bytesize::ByteSize;
use comfy_table::{Table, presets::NOTHING};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::{Failure, Result};
use crate::object::Name;

/// Prints a line of a stream, which ends when its reader has gone.
pub fn emit(line: impl AsRef<str>) -> Result {
    Ok(writeln!(io::stdout().lock(), "{}", line.as_ref())?)
}

/// Prints a line of a result. A reader that has gone, as `head` does, must not change the exit code.
pub fn say(line: impl AsRef<str>) -> Result {
    match emit(line) {
        Err(Failure::OutputClosed) => Ok(()),
        outcome => outcome,
    }
}

pub fn say_json(value: &impl Serialize) -> Result {
    say(json(value)?)
}

/// A value as one line of JSON.
pub fn json(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?)
}

/// Prints a line on standard error, if that can be done.
pub fn remark(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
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

/// As in `1 key` and `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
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
        _ => whole_span(seconds.floor()),
    }
}

/// A span of time, rounded up to seconds.
pub fn whole_span(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.ceil() as u64)).to_string()
}

/// A state's name, as the JSON has it.
pub fn word(state: impl Serialize) -> String {
    let name = serde_json::to_value(state).unwrap_or_default();
    name.as_str().unwrap_or_default().into()
}
