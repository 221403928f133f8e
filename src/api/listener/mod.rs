//! An HTTP listener.
