//! `conflicts`: the writes that a one-winner bucket hides.

use clap::Subcommand;
use reqwest::Method;

use crate::{
    api::admin::repair::conflicts::{
        Detail, Discard, Discarded, Entry, Glimpse, Page, Paging, Restore,
    },
    ctl::{Client, Result, counted, number, size, table},
    report::Version,
};

const SHOWN_LINES: usize = 200;
const LINE_CHARS: usize = 56;

#[derive(Subcommand)]
pub enum Command {
    /// List the losing versions, oldest first
    List {
        /// Start after this conflict
        #[arg(long, value_name = "ID", default_value_t = Paging::default().after)]
        after: u64,
        /// List at most this many
        #[arg(long, value_name = "N", default_value_t = Paging::default().limit)]
        limit: usize,
    },
    /// Show a losing version beside the key's current value
    Show { id: u64 },
    /// Write a losing version over the key's current value, at every site
    Restore { id: u64 },
    /// Forget losing versions at this site
    Discard {
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<u64>,
        /// Every one
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::List { after, limit } => {
                let request = client.request(Method::GET, "/api/conflicts");
                client.print(&client.call(request.query(&Paging { after, limit })).await?, listing)
            }
            Self::Show { id } => {
                client.print(&client.get(&format!("/api/conflicts/{id}")).await?, side_by_side)
            }
            Self::Restore { id } => {
                let restored = client.post("/api/conflicts/restore", &Restore { id }).await?;
                client.print(&restored, |Entry::<Glimpse> { name, .. }| {
                    format!("Restored the losing version of {}/{}.", name.bucket, name.key)
                })
            }
            Self::Discard { ids, all } => {
                let done = client.post("/api/conflicts/discard", &Discard { ids, all }).await?;
                client.print(&done, |Discarded { discarded }| {
                    format!("Discarded {}.", counted(*discarded as u64, "conflict"))
                })
            }
        }
    }
}

fn listing(page: &Page) -> String {
    let rows = page.conflicts.iter().map(|Entry { id, name, loser, winner, .. }| {
        [
            id.to_string(),
            name.bucket.to_string(),
            name.key.to_string(),
            loser.writer.origin.to_string(),
            loser.writer.time.clone(),
            winner.origin.to_string(),
            if loser.deleted { "(deleted)".into() } else { loser.preview.clone() },
        ]
    });
    let mut lines = Vec::new();
    if !page.conflicts.is_empty() {
        let header = ["ID", "BUCKET", "KEY", "WRITTEN AT", "TIME", "LOST TO", "LOSING VALUE"];
        lines.push(table(header, rows));
    }
    lines.push(format!("{} held, in {}.", counted(page.held, "conflict"), size(page.bytes)));
    lines.extend(page.next.map(|next| format!("More follow: add --after {next}.")));
    if page.aged_out > 0 {
        lines.push(format!("{} aged out at conflicts.max_size.", number(page.aged_out)));
    }
    lines.join("\n")
}

fn side_by_side(Detail { entry, current }: &Detail) -> String {
    let [loser, current] = [Some(&entry.loser), current.as_ref()].map(column);
    let labels = ["origin", "time", "content type", "value"];
    let rows = (0..loser.len().max(current.len())).map(|line| {
        let cell = |column: &[String]| column.get(line).cloned().unwrap_or_default();
        [labels.get(line).copied().unwrap_or_default().into(), cell(&loser), cell(&current)]
    });
    let Entry { id, name, winner, .. } = entry;
    format!(
        "Conflict {id}: {}/{} lost to a write of {}.\n{}",
        name.bucket,
        name.key,
        winner.time,
        table(["", "LOSER", "CURRENT"], rows)
    )
}

/// A version's origin, time and content type, and then its value, wrapped.
fn column(version: Option<&Version>) -> Vec<String> {
    let Some(version) = version else {
        return ["", "", "", "(not found)"].map(String::from).into();
    };
    let mut cells =
        vec![version.origin.to_string(), version.time.clone(), version.content_type.to_string()];
    match (&version.value, version.bytes()) {
        (Some(text), _) => {
            let mut lines = text.lines().flat_map(|line| {
                let mut chars = line.chars().peekable();
                std::iter::from_fn(move || {
                    chars.peek()?;
                    Some(chars.by_ref().take(LINE_CHARS).collect())
                })
            });
            cells.extend(lines.by_ref().take(SHOWN_LINES));
            cells.extend(lines.next().map(|_| "(--json gives the rest)".into()));
        }
        (None, Some(bytes)) => {
            cells.push(format!("({} of binary; see --json)", size(bytes.len() as u64)))
        }
        (None, None) => cells.push("(deleted)".into()),
    }
    cells
}
