//! Legal IR to what a device can run. Nothing here calls a driver.

pub mod cpu;
pub mod cuda;
