//! What the daemon tells operators.
