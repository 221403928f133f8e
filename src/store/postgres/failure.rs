//! How work on the database fails, sorted by what to do about it.

use std::{error::Error, fmt};

use tokio_postgres::error::SqlState;

use crate::store::StoreError;

pub type Attempt<T> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    Sql(tokio_postgres::Error),
    /// Something changed under the attempt, and the next one will see it.
    Stale,
    /// This table is missing, or cannot be replicated as it is defined.
    Table(String),
    /// This row cannot be stored as it is.
    Row(String),
    Store(StoreError),
}

impl Failure {
    pub fn unavailable(reason: impl Into<String>) -> Self {
        StoreError::Unavailable(reason.into()).into()
    }

    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Sql(error) => error.code(),
            _ => None,
        }
    }

    fn is_in_class(&self, classes: &[&str]) -> bool {
        self.code().is_some_and(|state| classes.iter().any(|class| state.code().starts_with(class)))
    }

    /// Another transaction was in the way.
    pub fn is_contention(&self) -> bool {
        self.is_in_class(&["55P03", "40"])
    }

    /// A bad value, a violated constraint, an exceeded limit, or an error in a function that the
    /// table calls. Other rows may go in.
    pub fn is_about_row(&self) -> bool {
        matches!(self, Self::Row(_))
            || self.is_in_class(&["21", "22", "23", "2F", "38", "54", "P0"])
    }

    /// A missing object or privilege. Other tables may work.
    pub fn is_about_table(&self) -> bool {
        matches!(self, Self::Table(_)) || self.is_in_class(&["0A", "3F", "42", "55000"])
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sql(error) => match (error.as_db_error(), error.source()) {
                (Some(server), _) => {
                    f.write_str(server.message())?;
                    match server.detail() {
                        // A detail may quote a whole row.
                        Some(detail) => write!(f, ": {detail:.300}"),
                        None => Ok(()),
                    }
                }
                (None, Some(cause)) => write!(f, "{error}: {cause}"),
                (None, None) => write!(f, "{error}"),
            },
            Self::Stale => f.write_str("a table's definition keeps changing"),
            Self::Table(reason) | Self::Row(reason) => f.write_str(reason),
            Self::Store(error) => write!(f, "{error}"),
        }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Store(error) => error,
            _ if failure.is_about_row() || failure.is_about_table() => {
                Self::Refused(failure.to_string())
            }
            _ => Self::Unavailable(format!("PostgreSQL: {failure}")),
        }
    }
}

/// Runs to its end even if the caller stops waiting, so that no transaction is left half done.
pub async fn detached<T: Send + 'static>(
    work: impl Future<Output = Attempt<T>> + Send + 'static,
) -> Result<T, StoreError> {
    match tokio::spawn(work).await {
        Ok(result) => Ok(result?),
        Err(error) => {
            Err(StoreError::Unavailable(format!("work on PostgreSQL was cut short: {error}")))
        }
    }
}
