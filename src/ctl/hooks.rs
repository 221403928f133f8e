//! Choosing what is replicated.

use clap::Subcommand;

use super::{BucketName, Client, Result, table};
use crate::{api::admin::hooks::NewHook, object::Bucket};

#[derive(Subcommand)]
pub enum Command {
    /// Replicate a bucket from this site, starting with what it already holds
    AddHook {
        #[command(flatten)]
        name: BucketName,
        /// Go ahead despite a risk that the store has named
        #[arg(long, value_name = "RISK", value_delimiter = ',')]
        accept: Vec<String>,
    },
    /// Stop replicating a bucket; what is already logged is still sent
    RemoveHook(BucketName),
    /// List the buckets that this site replicates
    Hooks,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result {
        match self {
            Self::AddHook { name, accept } => {
                let hook = NewHook { bucket: name.bucket(), accept };
                let bucket: Bucket = client.post("/api/hooks/add", &hook).await?;
                client.print(&bucket, |bucket| format!("{bucket} is hooked"))
            }
            Self::RemoveHook(name) => {
                let bucket: Bucket = client.post("/api/hooks/remove", &name.bucket()).await?;
                client.print(&bucket, |bucket| format!("{bucket} is not hooked"))
            }
            Self::Hooks => {
                let hooks: Vec<Bucket> = client.get("/api/hooks").await?;
                client.print(&hooks, |hooks| {
                    if hooks.is_empty() {
                        return "No bucket is hooked; `rablctl add-hook BUCKET` hooks one.".into();
                    }
                    let row = |hook: &Bucket| [hook.name.to_string(), hook.kind.to_string()];
                    table(["BUCKET", "TYPE"], hooks.iter().map(row))
                })
            }
        }
    }
}
