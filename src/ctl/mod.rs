//! rablctl's commands.
