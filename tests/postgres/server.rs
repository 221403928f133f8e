//! Private PostgreSQL servers, and databases on them.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::{
    Process, Site, block_on, eventually_ok, free_port, run, runtime, scratch_dir, spawn,
};

/// The tests run as the manual says to, with the SQL that it gives.
const MANUAL: &str = include_str!("../../docs/postgres.md");
const UNPRIVILEGED: u32 = 65534;

pub fn program(name: &str) -> Command {
    let newest = || {
        let installed = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
        installed.map(|entry| entry.unwrap().path().join("bin")).max().unwrap()
    };
    let folder = std::env::var_os("RABL_POSTGRES").map_or_else(newest, PathBuf::from);
    Command::new(folder.join(name))
}

/// The server will not run as root.
fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn give_to_server(path: &Path) {
    if is_root() {
        std::os::unix::fs::chown(path, Some(UNPRIVILEGED), None).unwrap();
    }
}

pub struct Server {
    pub port: u16,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

impl Server {
    /// For the tests that leave it unharmed. Its settings are unlike the daemon's own.
    pub fn shared() -> &'static Server {
        static SHARED: LazyLock<Server> = LazyLock::new(|| {
            Server::start(
                "timezone = 'Asia/Kathmandu'\ndatestyle = 'SQL, DMY'\nextra_float_digits = -3",
            )
        });
        &SHARED
    }

    pub fn start(settings: &str) -> Server {
        let server = Server::create(settings);
        server.revive();
        server
    }

    /// A server that has yet to run.
    pub fn create(settings: &str) -> Server {
        let (dir, port) = (scratch_dir(), free_port());
        fs::set_permissions(dir.path().parent().unwrap(), fs::Permissions::from_mode(0o711))
            .unwrap();
        give_to_server(dir.path());
        let server = Server { port, process: Mutex::new(None), dir };
        let options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        run(server.command("initdb").args(options)).ok();
        // Only processes are killed here, so nothing needs to reach the disk.
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\n\
             shared_buffers = 32MB\ndynamic_shared_memory_type = mmap\nmax_connections = 200\n{settings}\n"
        );
        fs::write(server.file("postgresql.auto.conf"), settings).unwrap();
        server
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn command(&self, name: &str) -> Command {
        let mut command = program(name);
        command.arg("-D").arg(self.dir.path()).current_dir(self.dir.path());
        if is_root() {
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command
    }

    /// `kill -9`.
    pub fn kill(&self) {
        *self.process.lock() = None;
    }

    pub fn revive(&self) {
        let mut process = self.process.lock();
        eventually_ok("PostgreSQL serves", || {
            // It refuses to start while a killed server's children are still leaving.
            if process.as_mut().is_none_or(|process| process.0.try_wait().unwrap().is_some()) {
                let log = fs::File::options().create(true).append(true).open(self.file("log"));
                *process = Some(spawn(self.command("postgres").stderr(log.unwrap())));
            }
            Session::open(&self.url("postgres", "postgres")).map_err(|_| self.log())
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    fn url(&self, role: &str, database: &str) -> String {
        format!("postgres://{role}@127.0.0.1:{}/{database}", self.port)
    }

    /// A new database in which an application has run `schema`, and rabl has its grants.
    pub fn database(&self, schema: &str) -> Database {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let name = format!("db_{:08x}", fastrand::u32(..));
        let [app, rabl] = ["app", "rabl"].map(|role| format!("{role}_{name}"));
        let admin = Session::open(&self.url("postgres", "postgres")).unwrap();
        admin.run(&format!("CREATE ROLE {app} LOGIN"));
        admin.run(&format!("CREATE DATABASE {name} OWNER {app} STRATEGY file_copy"));
        let database = Database {
            admin_url: self.url("postgres", &name),
            app_url: self.url(&app, &name),
            rabl_url: self.url(&rabl, &name),
            role: rabl,
            name,
        };
        database.run(schema);
        let grants = MANUAL.split("```sql").nth(1).unwrap().split("```").next().unwrap();
        let grants = grants.replace("replicator", &database.role).replace("shop", &database.name);
        // Grants on a parameter all update one catalog row.
        let _turn = ONE_AT_A_TIME.lock();
        database.admin().run(&grants);
        database
    }
}

pub struct Database {
    pub name: String,
    pub role: String,
    pub admin_url: String,
    pub app_url: String,
    pub rabl_url: String,
}

impl Database {
    /// Makes it the store of `site`.
    pub fn serve(&self, site: &mut Site) {
        site.set_section("store", &format!("kind = 'postgres'\nurl = '{}'", self.rabl_url));
    }

    /// A connection as the application, which owns the tables and has no rights to rabl's.
    pub fn connect(&self) -> Session {
        Session::open(&self.app_url).unwrap()
    }

    pub fn admin(&self) -> Session {
        Session::open(&self.admin_url).unwrap()
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.connect().run(sql)
    }

    #[track_caller]
    pub fn run_with_triggers_off(&self, sql: &str) {
        self.admin().run(&format!("SET session_replication_role = replica; {sql}"));
    }

    /// The number of rows and a hash of their exact contents.
    #[track_caller]
    pub fn checksum(&self, table: &str) -> String {
        self.run(&format!(
            "SET timezone = 'UTC'; SET datestyle = 'ISO'; SET extra_float_digits = 3;
             SET intervalstyle = 'postgres'; SET bytea_output = 'hex';
             SELECT count(*), sum(hashtextextended(whole::text, 0)) FROM {table} whole"
        ))
    }
}

pub struct Session(pub Client);

impl Session {
    fn open(url: &str) -> Result<Session, tokio_postgres::Error> {
        let (client, connection) = block_on(tokio_postgres::connect(url, NoTls))?;
        runtime().spawn(connection);
        Ok(Session(client))
    }

    /// The rows, as `psql -At` prints them, or the server's message.
    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let messages = block_on(self.0.simple_query(sql)).map_err(|error| {
            error.as_db_error().map_or(error.to_string(), |error| error.to_string())
        })?;
        let line = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or(""))).join("|"))
            }
            _ => None,
        };
        Ok(Vec::from_iter(messages.iter().filter_map(line)).join("\n"))
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.300}: {error}"),
        }
    }
}
