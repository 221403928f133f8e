//! Printing the sites' answers as they come, and how complete they are.

use futures_util::TryStreamExt;
use reqwest::RequestBuilder;
use serde::{Serialize, de::DeserializeOwned};

use super::{Client, Failure, Result, counted, number, printable, size, span, whole_span};
use crate::report::SiteAnswer;

#[derive(Serialize)]
pub(super) struct Survey<T> {
    complete: bool,
    answered: usize,
    /// In order of name.
    sites: Vec<SiteAnswer<T>>,
}

/// Unless JSON is wanted, words each answer with `describe` and hands it to `show` at once.
pub(super) async fn gather<T: DeserializeOwned>(
    client: &Client,
    request: RequestBuilder,
    describe: fn(&SiteAnswer<T>) -> String,
    mut show: impl FnMut(String) -> Result,
) -> Result<Survey<T>> {
    let (mut answers, mut sites) = (client.lines::<SiteAnswer<T>>(request).await?, Vec::new());
    while let Some(site) = answers.try_next().await? {
        if !client.json {
            show(describe(&site))?;
        }
        sites.push(site);
    }
    sites.sort_by(|one, other| one.site.cmp(&other.site));
    let answered = sites.iter().filter(|site| site.answer.is_some()).count();
    Ok(Survey { complete: answered == sites.len(), answered, sites })
}

impl<T: Serialize> Survey<T> {
    pub fn completeness(&self) -> String {
        let missing = self.sites.iter().filter(|site| site.answer.is_none());
        let missing: Vec<_> = missing.map(|site| printable(&site.site)).collect();
        let answered = format!("{} of {} sites answered", self.answered, self.sites.len());
        if self.complete {
            answered
        } else {
            format!("{answered}; missing: {}", missing.join(", "))
        }
    }

    pub fn conclude(&self, client: &Client) -> Result {
        client.print(self, Self::completeness)?;
        if self.complete { Ok(()) } else { Err(Failure::No(String::new())) }
    }
}

/// Why a site has no answer, and what was last known of it.
pub(super) fn silence<T>(site: &SiteAnswer<T>) -> String {
    let error = site.error.as_deref().unwrap_or_default();
    let mut text = printable(&format!("{}: NO ANSWER: {error}", site.site));
    if let Some(heard) = &site.last_known {
        text += &format!(
            "\n  {} ago it was {}, with a backlog of {} ({}) for this site and a lag of {}",
            whole_span(heard.age_seconds),
            if heard.healthy { "healthy" } else { "unhealthy" },
            number(heard.backlog),
            size(heard.backlog_bytes),
            span(heard.lag_seconds),
        );
        if let Some(count) = heard.count {
            let (age, objects) = (whole_span(count.age_seconds), counted(count.objects, "object"));
            text += &format!("\n  {age} ago it counted {objects}, {}", size(count.bytes));
        }
    }
    text
}
