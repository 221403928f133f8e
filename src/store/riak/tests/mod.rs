mod codec;
mod rules;
mod spool;
