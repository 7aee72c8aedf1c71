//! Why a piece of work stops before its end. Every part passes it up with `?`.

use anyhow::anyhow;

use crate::log::Outcome;
use crate::provider::FailureKind;

pub type Flow<T = ()> = Result<T, Halt>;

#[derive(Debug)]
pub enum Halt {
    Aborted,
    OverBudget,
    OutOfSteps,
    /// A hook has ended the turn.
    Denied,
    /// The model gave no reply, even after retries. Some callers can go on without one.
    NoReply {
        kind: FailureKind,
        advice: String,
    },
    Failed(anyhow::Error),
}

impl Halt {
    pub fn failed(why: impl Into<String>) -> Self {
        Self::Failed(anyhow!(why.into()))
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Aborted => Outcome::Aborted,
            Self::OverBudget => Outcome::OverBudget,
            Self::OutOfSteps => Outcome::OutOfSteps,
            Self::Denied => Outcome::Denied,
            Self::NoReply { advice, .. } => Outcome::Error(advice.clone()),
            Self::Failed(error) => Outcome::Error(format!("{error:#}")),
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Turns an abort into `None`, for a caller that still has something to log.
pub fn unless_aborted<T>(flow: Flow<T>) -> Flow<Option<T>> {
    match flow {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Aborted) => Ok(None),
        Err(halt) => Err(halt),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn only_an_abort_is_absorbed_and_a_failure_keeps_its_causes() {
        assert!(matches!(unless_aborted::<()>(Err(Halt::Aborted)), Ok(None)));
        assert!(matches!(unless_aborted::<()>(Err(Halt::OverBudget)), Err(Halt::OverBudget)));
        let error = Err::<(), _>(anyhow!("disk full")).context("cannot write").unwrap_err();
        assert_eq!(Halt::from(error).outcome(), Outcome::Error("cannot write: disk full".into()));
    }
}
