//! The tree interpreter. It alone says what host code means; compiled host code must agree with it.

pub mod calls;
mod control;
mod elementwise;
pub mod expressions;
pub mod places;
mod views;
