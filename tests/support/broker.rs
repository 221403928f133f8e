//! RabbitMQ nodes, run by `bin/private-broker`.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use tempfile::TempDir;

use super::{Output, block_on, free_port, run, scratch_dir};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bin/private-broker");

pub struct Broker {
    pub url: String,
    pub port: u16,
    /// `None` if someone else started it.
    dir: Option<TempDir>,
}

impl Broker {
    /// One broker for all the tests that leave it unharmed, since a start takes seconds.
    pub fn shared() -> &'static Broker {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            std::env::var("RABL_TEST_BROKER")
                .map_or_else(|_| Broker::start(), |url| Broker::at(&url))
        });
        &SHARED
    }

    /// A broker that is already running, which can be spoken to but not killed.
    pub fn at(url: &str) -> Broker {
        let port = url::Url::parse(url).unwrap().port().unwrap_or(5672);
        Broker { url: url.into(), port, dir: None }
    }

    pub fn start() -> Broker {
        Broker::with_config("")
    }

    /// Starts a node with more lines in its `rabbitmq.conf`.
    pub fn with_config(extra: &str) -> Broker {
        Broker::launch(extra, None)
    }

    /// Starts another node of this one's cluster.
    pub fn start_cluster_node(&self) -> Broker {
        Broker::launch("", Some(self.dir()))
    }

    fn launch(extra: &str, seed: Option<&Path>) -> Broker {
        let (dir, port) = (scratch_dir(), free_port());
        std::fs::write(dir.path().join("extra.conf"), extra).unwrap();
        let mut command = Command::new(SCRIPT);
        command.arg("start").arg(dir.path());
        command.args(["--port", &port.to_string()]);
        if let Some(seed) = seed {
            command.arg("--join").arg(seed);
        }
        let url = run(&mut command).ok().trim().to_owned();
        let dir = Some(dir);
        Broker { url, port, dir }
    }

    fn dir(&self) -> &Path {
        self.dir.as_ref().expect("not our broker").path()
    }

    fn script(&self, action: &str, arguments: &[&str]) -> Output {
        run(Command::new(SCRIPT).arg(action).arg(self.dir()).args(arguments))
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.script("kill", &[]).ok();
    }

    /// Starts a killed node again, on the same port.
    pub fn revive(&self) {
        self.script("start", &[]).ok();
    }

    /// Kills the node and removes its data.
    pub fn wipe(&self) {
        self.kill();
        std::fs::remove_dir_all(self.dir().join("data")).unwrap();
    }

    /// Runs `rabbitmqctl`.
    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> String {
        self.script("ctl", arguments).ok()
    }

    pub fn set_memory_alarm(&self, raised: bool) {
        let watermark = if raised { "0.0000001" } else { "0.4" };
        self.ctl(&["set_vm_memory_high_watermark", watermark]);
    }

    /// Runs `work` on a connection of its own.
    pub fn with_channel<T>(
        &self,
        work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>,
    ) -> lapin::Result<T> {
        block_on(async {
            let connection = Connection::connect(&self.url, Default::default()).await?;
            let result = work(&connection.create_channel().await?).await;
            let _ = connection.close(200, "".into()).await;
            result
        })
    }

    /// How many messages wait undelivered, or `None` if there is no such queue.
    pub fn queue_depth(&self, queue: &str) -> Option<u32> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        self.with_channel(async |channel| {
            let declared = channel.queue_declare(queue.into(), options, Default::default());
            Ok(declared.await?.message_count())
        })
        .ok()
    }

    /// Returns how many messages that destroyed.
    pub fn purge_queue(&self, queue: &str) -> lapin::Result<u32> {
        self.with_channel(async |channel| {
            channel.queue_purge(queue.into(), Default::default()).await
        })
    }

    /// Returns how many messages that destroyed.
    pub fn delete_queue(&self, queue: &str) -> lapin::Result<u32> {
        self.with_channel(async |channel| {
            channel.queue_delete(queue.into(), Default::default()).await
        })
    }

    /// Puts messages straight into a queue.
    pub fn enqueue(&self, queue: &str, bodies: &[impl AsRef<[u8]>]) {
        self.publish("", queue, bodies);
    }

    /// Asserts that some queue takes each message.
    pub fn publish(&self, exchange: &str, key: &str, bodies: &[impl AsRef<[u8]>]) {
        self.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let options = BasicPublishOptions { mandatory: true, ..Default::default() };
            let mut confirms = Vec::new();
            for body in bodies {
                let (body, properties) = (body.as_ref(), BasicProperties::default());
                let sent =
                    channel.basic_publish(exchange.into(), key.into(), options, body, properties);
                confirms.push(sent.await?);
            }
            for confirm in confirms {
                assert_eq!(confirm.await?, lapin::Confirmation::Ack(None));
            }
            Ok(())
        })
        .unwrap();
    }

    /// Takes every waiting message out of a queue.
    pub fn drain_queue(&self, queue: &str) -> Vec<Vec<u8>> {
        self.with_channel(async |channel| {
            let options = lapin::options::BasicGetOptions { no_ack: true };
            let mut bodies = Vec::new();
            while let Some(message) = channel.basic_get(queue.into(), options).await? {
                bodies.push(message.delivery.data);
            }
            Ok(bodies)
        })
        .unwrap()
    }

    /// Removes what a finished site declared on a lent broker, which would otherwise fill up.
    pub(super) fn forget_site(url: &str, name: &str, peers: &[String]) {
        if std::env::var("RABL_TEST_BROKER").as_deref() != Ok(url) {
            return;
        }
        let _ = Broker::shared().with_channel(async |channel| {
            for peer in peers {
                let queue = format!("{name}.{peer}");
                let control = format!("{queue}.control");
                channel.queue_delete(queue.into(), Default::default()).await?;
                channel.exchange_delete(control.into(), Default::default()).await?;
            }
            channel.exchange_delete(name.into(), Default::default()).await
        });
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if self.dir.is_some() {
            self.script("stop", &[]);
        }
    }
}
