#![allow(dead_code, unused_imports)]
mod check;
mod diagnostic;
mod formats;
mod syntax;
mod types;
