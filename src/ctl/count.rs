//! Counting a bucket, here or everywhere.

use reqwest::Method;

use super::{Client, Result, counted, number, printable, say, size, survey};
use crate::{
    object::Bucket,
    report::{Count, SiteAnswer},
};

pub(super) async fn run(client: &Client, bucket: Bucket, all_sites: bool) -> Result {
    if !all_sites {
        return client.print(&client.post("/api/count", &bucket).await?, describe);
    }
    let request = client.request(Method::POST, "/api/count/all").json(&bucket);
    survey::gather(client, request, site, say).await?.conclude(client)
}

fn site(site: &SiteAnswer<Count>) -> String {
    match &site.answer {
        Some(count) => format!("{}: {}", site.site, describe(count)),
        None => survey::silence(site),
    }
}

fn describe(count: &Count) -> String {
    let mut parts = vec![format!("{}, {}", counted(count.objects, "object"), size(count.bytes))];
    if count.damaged > 0 {
        parts.push(format!(
            "{} more are damaged, which `rablctl sync` repairs",
            number(count.damaged)
        ));
    }
    if count.awaited > 0 {
        parts.push(format!(
            "heartbeats show a backlog of {} for it, in all buckets",
            number(count.awaited)
        ));
    }
    if !count.unheard.is_empty() {
        parts.push(format!("not heard from, and may hold more: {}", count.unheard.join(", ")));
    }
    if parts.len() == 1 {
        parts.push("no peer reports a backlog for it".into());
    }
    printable(&parts.join("; "))
}
