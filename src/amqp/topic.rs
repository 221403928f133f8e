//! Confirmed publishing to a topic exchange.
